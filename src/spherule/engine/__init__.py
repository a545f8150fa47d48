"""The clustering engine: arrays in, arrays out. `fit.driver.fit` is the place to start."""
