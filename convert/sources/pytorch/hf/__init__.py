"""Models from transformers: `hf:ORG/NAME`, or `hf:FOLDER`. One file for each kind of input."""
