"""torchvision's detectors, in the form in which they are exported.

MIGraphX pads the output of NMS with rows that read as detections, so a one-stage detector ends at its
decoded boxes and scores. A two-stage detector has NMS in its middle, and is exported whole.
"""

from typing import Any

import torch
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import clip_boxes_to_image

from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.results.manifest import Nms


def is_one_stage(model: torch.nn.Module) -> bool:
    return isinstance(model, detection.FCOS | detection.RetinaNet | detection.ssd.SSD)


class OneStage(torch.nn.Module):
    def __init__(self, model: Any, spec: InputSpec) -> None:
        super().__init__()
        self.backbone, self.head = model.backbone, model.head
        self.is_ssd = isinstance(model, detection.ssd.SSD)
        size = spec.shape[2], spec.shape[3]
        with torch.no_grad():
            image = torch.zeros(1, 3, *size)
            levels = self.eval()._features(image)
            (anchors,) = model.anchor_generator(ImageList(image, [size]), levels)
        # The attribute's name marks these nodes for the FP16 stage: FP16 is half a pixel off at 1024.
        self.coordinates = _Decoder(model.box_coder, anchors, size)
        counts = model.anchor_generator.num_anchors_per_location()
        self.suppression: Nms = {
            "box_format": "x1, y1, x2, y2 in the input's pixels",
            "background_class": 0 if self.is_ssd else None,
            "score_threshold": model.score_thresh,
            "candidates": model.topk_candidates,
            "candidates_per": "class" if self.is_ssd else "level",
            "rows_per_level": [n * level[0, 0].numel() for n, level in zip(counts, levels, strict=True)],
            "iou_threshold": model.nms_thresh,
            "max_detections": model.detections_per_img,
        }

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        heads = self.head(self._features(images))
        scores = heads["cls_logits"].softmax(-1) if self.is_ssd else heads["cls_logits"].sigmoid()
        if "bbox_ctrness" in heads:
            scores = (scores * heads["bbox_ctrness"].sigmoid()).sqrt()
        return {"boxes": self.coordinates(heads["bbox_regression"]), "scores": scores}

    def _features(self, images: torch.Tensor) -> list[torch.Tensor]:
        return list(self.backbone(images).values())


class _Decoder(torch.nn.Module):
    def __init__(self, coder: Any, anchors: torch.Tensor, size: tuple[int, int]) -> None:
        super().__init__()
        self.decode = getattr(coder, "decode_single", coder.decode)
        self.size = size
        self.register_buffer("anchors", anchors)

    def forward(self, offsets: torch.Tensor) -> torch.Tensor:
        boxes = torch.stack([self.decode(image, self.anchors) for image in offsets.unbind()])
        return clip_boxes_to_image(boxes, self.size)


class TwoStage(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, spec: InputSpec) -> None:
        super().__init__()
        if spec.shape[0] != 1:
            raise BadInputError(
                "A two-stage detector gives each image its own number of rows, so its batch must be 1.",
                "Leave out --batch, or use a one-stage detector.",
            )
        self.model = model

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.model([images[0]])[0]
