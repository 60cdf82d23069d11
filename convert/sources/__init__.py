"""Where models and their sample inputs come from. The only importer of torch and transformers."""
