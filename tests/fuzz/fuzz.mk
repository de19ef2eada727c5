## libFuzzer targets for everything that we parse.
