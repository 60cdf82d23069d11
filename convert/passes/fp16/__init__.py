"""FP16 that stays correct: measure ranges, keep in FP32 what needs it, convert the rest."""
