"""Networks and users' own models as stages. `model.Model` loads and calls every one of them."""
