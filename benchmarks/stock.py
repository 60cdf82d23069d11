"""The baseline: what people glue together by hand, with every default. python benchmarks/stock.py NAME FOLDER

PyTorch's exporter, onnxsim, onnxconverter-common, and one comparison on one random input.
"""

import sys
from pathlib import Path

import onnx
import onnxruntime
import onnxsim
import torch
import torchvision
from onnxconverter_common.float16 import convert_float_to_float16


def main(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    exported, halved = folder / "exported.onnx", folder / "fp16.onnx"
    network, image = torchvision.models.get_model(name).eval(), torch.randn(1, 3, 224, 224)
    torch.onnx.export(network, (image,), exported, input_names=["image"], verbose=False)
    simple = onnxsim.simplify(onnx.load(exported))[0]
    onnx.save(convert_float_to_float16(simple, keep_io_types=True), halved)
    session = onnxruntime.InferenceSession(halved, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        reference = network(image).numpy()
    print(abs(session.run(None, {"image": image.numpy()})[0] - reference).max())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
