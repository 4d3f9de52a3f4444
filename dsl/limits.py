"""Limits on model text. All are far above real use; they turn a hang or a crash into a quick refusal."""

TEXT_LENGTH = 200_000  # characters in a model
NESTING = 40  # brackets or bars inside one another
BAR_STEPS = 20_000  # steps spent pairing the bars of one expression
TREE_DEPTH = 100  # operations inside one another, once every `let` is written out
TREE_SIZE = 200_000  # operations in one expression, once every `let` is written out
NUMBER_LENGTH = 400  # characters in a number
SIZE = 10**12  # a size or an index
ENTRIES = 10**9  # entries in a variable, or in an array such as ones(m, n)
SIZE_TERMS = 24  # names and numbers in one size
SIZE_POWER = 12  # an exponent in a size, as in 10^6
INDICES = 6  # indices in use at one place
PRINTED_LENGTH = 2_000_000  # characters in one printed formula
RANK_TRIALS = 60  # guesses at which undeclared names are scalars, vectors and matrices
RANK_WORK = 20_000  # operations built over all those guesses
