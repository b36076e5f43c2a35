"""Collection and presentation of experiment results: result tables and the HTML report."""
