"""Steps that align a data directory, export the alignments as CTM and rank badly aligned utterances."""
