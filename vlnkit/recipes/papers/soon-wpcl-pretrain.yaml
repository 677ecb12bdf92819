# Pretrain WPCL as in the paper on SOON.
extends: [parts/soon-pretrain, parts/wpcl]
