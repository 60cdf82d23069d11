"""Outputs that are just arrays, such as embeddings."""

from convert.tasks.task import Task

TASK = Task()
