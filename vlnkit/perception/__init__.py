"""From captions to view features, object features and object lists."""
