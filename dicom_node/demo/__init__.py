"""`retinode demo`: a node, its peers and some patients, all thrown away afterwards."""
