## The soak.
