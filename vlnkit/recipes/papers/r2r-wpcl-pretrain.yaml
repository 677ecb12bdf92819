# Pretrain WPCL as in the paper on R2R.
extends: [parts/r2r-pretrain, parts/wpcl]
