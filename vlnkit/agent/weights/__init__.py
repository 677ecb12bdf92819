"""Start a follower from the weights of vlnkit, DUET, ScaleVLN, LXMERT or BERT."""
