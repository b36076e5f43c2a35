"""Steps that train GMMs, acoustic networks and LSTM LMs, or derive a new model from a trained one."""
