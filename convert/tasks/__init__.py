"""What a model's outputs say about a picture: classes, boxes or a mask."""
