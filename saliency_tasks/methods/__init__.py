"""Built-in methods, one algorithm per module. `saliency_tasks.registry` names them."""
