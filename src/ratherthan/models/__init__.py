"""Loading, fine-tuning, and cutting a model into trunk and head."""
