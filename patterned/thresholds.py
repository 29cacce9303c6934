"""Every number that trades one way of computing for another. They decide speed and memory, never an answer.

Those that can decide an answer are in `tolerances`.
"""

# Patterns

#: A result is stored densely if at most one in this many of its rows is empty; later steps then need no tables.
ROWS_PER_GAP = 16
#: A scatter's result is dense unless it would be this many times as large as what is scattered, and not small.
DENSE_SCATTER_GROWTH, SMALL_SCATTER = 8, 2**20

# Matrix products

#: Results of this many bytes ask for huge pages, as NumPy's do.
HUGE_PAGE_BYTES = 2**22
#: A copy of an operand is avoided by batching over its leading letters, if that leaves matrices this large.
BATCHED_MATRIX = 1024
#: Up to this size, comparing a real product with itself finds a NaN sooner than adding it up does.
SMALL_RESULT = 256
#: A real product this large, and this many times its operands, is cleared of NaN by reading the operands instead.
LARGE_RESULT, RESULT_PER_OPERAND = 4096, 4
#: Below this many terms, a tropical product takes less time in torch than LLVM takes to load.
COMPILED_TROPICAL_TERMS = 2**18
#: A log product is redone whole in the compiled kernel if this many terms underflowed, and one in this many,
#: and its rows are long enough for vectors.
COMPILED_LOG_TERMS, COMPILED_LOG_SHARE, COMPILED_LOG_WIDTH = 2**23, 32, 8
#: Terms that torch forms one by one are held this many at a time. Logarithms take several passes, so stay in cache.
TERMS_AT_ONCE, LOG_TERMS_AT_ONCE = 2**22, 2**19
#: Starting a thread costs about as much as this many terms of a compiled kernel.
TERMS_PER_THREAD = 2**22

# The order of a contraction. Costs are counted in the multiply-adds of a matrix product.

#: Reading or writing one element.
MOVE_COST = 12.0
#: Listing one product of cells while planning.
LISTED_ROW_COST = 2000.0
#: How much more a step costs if it cannot be done for all levels of a recursion at once.
REPEATED_STEP_COST = 3.0
#: One attempt at an order, for each operand. The search ends when it has cost more than it could save.
ATTEMPT_COST = 2e6
#: The most attempts, and the most operands in all of them together.
MOST_ATTEMPTS, MOST_SEARCHED_OPERANDS = 48, 20_000
#: No search would bring this cost within reach.
HOPELESS_COST = 1e14
#: Up to these many operands, trying every order and opt_einsum's dynamic programming are quick.
EXHAUSTIVE_OPERANDS, DYNAMIC_OPERANDS = 4, 10
#: Beyond this many operands, opt_einsum's greedy search is slow and seldom wins, so this many noisy min-fills go first.
MANY_OPERANDS, EARLY_MIN_FILLS = 100, 8
#: The greedy search pairs an operand with this many holders of each letter, which keeps a star of factors linear.
GREEDY_PARTNERS = 8
#: A letter with more neighbours than this goes last in any order, and counting its fill would take long.
TOO_WIDE = 40
#: Once tables are half that wide, this many letters are too many to score again after each elimination.
MOST_RESCORED = 256
#: A plan that holds no more elements than this is not compared with the memory budget.
NEVER_SLICED = 2**20

# The ways of running

#: Parentheses in a text are written out up to this many products, and beyond that get nonterminals of their own.
WRITTEN_PRODUCTS = 64
#: Up to this many rules of dense tensors are an einsum each. More are listed, where like products share their calls.
DENSE_RULES = 16

#: The most sweeps of value iteration before each policy is evaluated. They cost about as much as that does.
POLICY_SWEEPS = 24
#: A decision process with so many dense moves is solved on whole matrices.
DENSE_MOVES = 4096
#: Where rules are mixed, cycles on so many levels are solved as one, if a level has at most so many of their cells.
TIED_LEVELS, TIED_WIDTH = 16, 500
#: A job with fewer terms than this is listed, which then takes milliseconds, where a first compilation takes a second.
LOOP_TERMS = 10_000
#: It is compiled after all once a module has had this many like calls, or it has been listed for this many shapes.
LOOP_CALLS, LOOP_LISTINGS = 100, 40
#: Loops sum a rule's variables out without a look at their sizes, so one with more of them is left to `einsum`.
LOOP_VARIABLES = 8
#: Compiling takes a while for each rule, so more than these are listed.
LOOP_RULES = 256

# Loops

#: A pattern's offset up to this is compiled in, where it can order a recurrence. A larger one is an argument.
COMPILED_OFFSET = 8
#: The most sums of axes, or of their differences, along which an array's support is bounded.
TOTALS_TRIED = 32
#: The most directions across a recursion's steps along which support and demand are bounded.
SLANTS_TRIED = 8
#: The search for a loop's time tries this many for each piece, and compares this many valid ones.
TIMES_TRIED, TIMES_COMPARED = 400, 8
#: How hard LLVM works. Level 3 takes longer and gains nothing, since vectors are spelled out.
OPTIMIZATION = 2
#: LLVM's time grows faster than a function does, so a long nest is cut into functions of about this many factors.
FUNCTION_READS = 64
#: A short loop is written out only up to this size, since nested ones multiply, and LLVM's time grows faster still.
UNROLLED_NODES = 400
#: A product of up to this many factors is computed even if its condition holds in no lane, which spares a branch.
BRIEF_READS = 8
#: A job with fewer terms than this takes one plain schedule, since choosing would cost more than it saves.
SCHEDULED_TERMS = 2**17
#: One with more than this has its models' axes up to this length compiled in.
SPECIALIZED_TERMS, SHORT_AXIS = 2**21, 8
#: Copying an element so that it suits the lanes costs about this share of gathering it. An input that is read less
#: often stays as it is, whatever its type and strides, unless it has fewer elements than the second number.
SELDOM_READ, UNCONVERTED_ELEMENTS = 0.25, 2**16
#: Lanes have gradients of their own only for an array of up to this many cells, so that those stay in the cache.
SPREAD_CELLS = 2**12
#: What a backward pass needs of this many cells stays in the processor's cache.
CACHED_CELLS = 2**19
#: Two rows of this many cells leave its first level.
LONG_ROW = 2**11
#: A matrix with fewer entries than this does not repay packing, and is multiplied term by term.
LOOP_MATRIX_ENTRIES = 128
#: Examples go through a matrix product together, until it has about this many rows.
LOOP_MATRIX_ROWS = 24
#: On a GPU, torch's matrix products are considered only for a rule with this many terms, and factors this large.
GPU_MATRIX_TERMS, GPU_MATRIX_ENTRIES = 2**26, 2**10
#: Rather than keep more than this share of a GPU's memory, loops compute again. The second number is the share for what
#: teams need in passing. Beyond it, each takes several examples in turn.
GPU_KEPT_SHARE, GPU_PASSING_SHARE = 1 / 4, 1 / 32
#: The same in bytes for the careful pass that follows each warm one, and that seldom has anything to do. With
#: fewer examples than the second number, it has checkpoints too.
GPU_CAREFUL_BYTES, GPU_CAREFUL_EXAMPLES = 2**24, 8
#: The reads that a GPU first has room to list, for a best derivation.
GPU_TRAIL_ROWS = 2**18
#: A kernel's trial has about this many terms, in this many examples.
TRIAL_TERMS, TRIAL_EXAMPLES = 2**20, 5
#: Starting a thread costs about as much as this many of a loop's estimated cycles.
CYCLES_PER_THREAD = 2**16
#: A ragged batch with more than this is sorted by length. Its longest run alone if that is this many times as fast.
SORTED_CYCLES, GAIN_OF_RUNNING_ALONE = 2**20, 1.5
#: Rather than keep more bytes than this for a backward pass, loops compute again.
KEPT_BYTES = 2**30
#: A run with more than this could take a good part of a second, so it runs where Ctrl-C can end it.
INTERRUPTIBLE_CYCLES = 2**27
#: Blocks of memory are kept for later calls up to this total. Below the second size, malloc keeps its own.
SPARE_BYTES, LEAST_SPARE_BYTES = 2**27, 2**17

# Listed cells and blocks

#: Kernels are interpreted until they have taken this many steps together, which is as long as loading LLVM takes.
#: From then on, each is compiled once it has itself taken this many.
STEPS_TO_LOAD, STEPS_TO_COMPILE = 250_000, 5000
#: The interpreter takes this many times as long over wide numbers.
STEPS_PER_WIDE_STEP = 16
#: Ordering a circuit and running it once takes about this many steps for each factor of its products.
STEPS_PER_FACTOR = 8
#: A recursion over look-ups or sparse factors is listed without joins if it has at least this many terms, and at most
#: this many for each cell that joins would start from.
EDGE_LIST_TERMS, EDGE_LIST_GROWTH = 2000, 8
#: Its terms are worked out this many at a time, which stays in cache.
LISTED_AT_ONCE = 2**16
#: If each recursive rule has this many terms on variables without structure, blocks are faster than an edge list.
MATRIX_AXIS = 16
#: A sweep itself solves linear cycles of up to the first number of cells. If there are many cycles, it also solves
#: nonlinear ones, and up to the second number.
TINY_CYCLE, SWEPT_CYCLE, MANY_CYCLES = 8, 160, 8
#: A graph of more nodes than this does not stay in cache, so its cells are prefetched.
UNCACHED_CELLS = 2**14
#: A longer heap goes to a backlog, and returns in batches of up to the second number, which must be 8 or more.
LONG_HEAP, QUEUE_BATCH = 512, 256
#: So large a cycle is swept in the order of a depth-first search if cells have up to this many terms on average.
FOLLOWED_TERMS = 5
#: Joins start again in compiled code once they have listed this many products.
INTERPRETED_PRODUCTS = 50_000
#: Listing this many products takes a good part of a second, so `explain` mentions it.
SLOW_LISTING = 10**6
#: A rule with no more terms than this is listed in less time than finding its best order takes.
UNSEARCHED_TERMS = 128
#: Listing this many products of cells costs about as much as planning one product of blocks.
PRODUCTS_PER_RULE = 64
#: The first use of blocks costs about as much as this many more rules of them.
RULES_TO_START_BLOCKS = 8
#: Blocks whose products have no more terms than this gain nothing from BLAS.
TINY_BLOCK = 16
#: Tables that tie a class of axes to itself densely leave no sparsity to find, once one rule has this many entries.
HEAVY_COUPLING = 256
#: Structure is followed unless a dense table on the same axes has one in this many of the entries it could save.
STRUCTURE_GAIN = 4
#: Nothing is known of a relation that is still growing. Most are sparse: n possible cells hold about n to this power.
GROWING_EXPONENT = 0.75
#: A block shared by many products gets a call of its own, if that saves copying this many elements.
SHARED_ELEMENTS = 2**15
#: Copies of a block smaller than this stay in cache, so sharing it must save this many times as much.
SMALL_SHARED_BLOCK, SMALL_SHARING_PENALTY = 4096, 65
#: Up to this many numbers, the derivatives of products are multiplied out one by one, which takes the fewest calls.
LISTED_OTHERS = 2**13
#: Products of different degrees are padded to one, if that adds no more than this many entries.
FREE_PADDING = 2048
#: Otherwise each degree up to this has a matrix of its own, and higher ones go by powers of two.
EXACT_DEGREES = 4
#: NumPy's `accumulate` is slower than a loop over rows that are this many times as long as they are many.
LONG_ROWS = 64

# Linear systems

#: A matrix is factored densely up to this many unknowns, or if this share of its entries is stored.
DENSE_UNKNOWNS, DENSE_SHARE = 400, 1 / 16
#: Up to this many unknowns, the fixed cost of calling LAPACK is more than all the arithmetic.
INVERTED_UNKNOWNS = 6
#: Up to this many unknowns, elimination without pivoting goes row by row, and beyond them by halves.
UNBLOCKED_UNKNOWNS = 24
#: Above this many unknowns, elimination can cost far more than a few dozen products with the Jacobian.
KRYLOV_UNKNOWNS = 1500
#: A strip of a vector has a power of 2 of entries. The narrowest suits the second level of cache, the widest the third.
LEAST_STRIP_BITS, MOST_STRIP_BITS = 17, 19
#: Fewer strips than `FEW_STRIPS` save nothing. Each is a pass over the vector, so they widen at `MANY_STRIPS`.
FEW_STRIPS, MANY_STRIPS = 2, 16
#: Sweeping in strips pays if this share of the entries would each wait for memory, in some samples of some length.
SCATTERED_SHARE, SCATTER_SAMPLES, SCATTER_SAMPLE = 1 / 3, 8, 2**13
#: The strips are a second copy of the matrix, so they may take only this share of the memory limit.
STRIPS_MEMORY_SHARE = 1 / 8
#: Iteration gives way to elimination at any price after this many rounds, each of at most this many steps.
KRYLOV_ROUNDS, KRYLOV_STEPS = 40, 1000
#: The sweeps after which iteration first looks at its prospects. A projection beyond the second number means little.
FIRST_REVIEW, MOST_PROJECTED_SWEEPS = 16, 4000
#: Searching for an order of elimination costs about this many sweeps. A retry needs this many times the budget.
SWEEPS_TO_ORDER, REVIEW_GROWTH = 300, 8
#: The search gives up after reading this many neighbours for each edge, and one for each so many operations allowed.
#: A graph that takes more has no small separators.
ORDERING_EFFORT, OPERATIONS_PER_EFFORT = 4, 5000
#: A sweep, with the solves that follow the first, costs this many operations of sparse elimination for each entry.
OPERATIONS_PER_ENTRY = 16
#: LAPACK does this many operations in the time of one of those.
BLAS_GAIN = 4
#: An elimination returns to Python after this many operations, where Ctrl-C can end it.
OPERATIONS_PER_CALL = 2**30
#: A large system of logarithms with up to this many entries for each unknown is eliminated in wide numbers at once, if
#: that takes up to this many operations for each unknown.
THIN_ENTRIES, THIN_OPERATIONS = 8, 200
#: A system that is given in wide numbers may take this many in any case.
WIDE_OPERATIONS = 10**8
#: A proof of divergence drops the entries that shrink at most this many times.
PRUNING_STEPS = 8
#: After this many steps in logarithms, a system seems to have long paths, and gets up to this many sweeps along them.
STEPS_PER_SPREAD, SWEEPS_PER_SPREAD = 8, 32
#: A linear one gets only this many, since one step of Newton's method will solve it.
LINEAR_SWEEPS_PER_SPREAD = 4
#: Iteration in logarithms first looks for a proof of divergence after this many steps, and tries this many times.
DIVERGENCE_CHECK_STEPS = 16

# Queries and transformations

#: A factor graph's elimination is listed if it has at most this many non-zero terms. Once the graph has had more than
#: the second number of distributions, even one case takes that circuit, and its kernel is compiled.
CIRCUIT_TERMS, CIRCUIT_CALLS = 2**25, 1
#: Nor may it have more than this many for each edge, which take as long as an edge does when one case is planned alone.
CIRCUIT_TERMS_PER_EDGE = 2**16
#: The search for its order expects it to run this often.
CIRCUIT_RUNS = 1000
#: That kernel takes this many cases side by side, if there are at least the second number.
CASE_LANES, CASES_IN_LANES = 16, 4
#: A factor graph's tables are made dense if they have at most this many cells, or store a good part of them.
DENSIFIED_CELLS = 2**22
#: Blocks stay on an accelerator if each step has this many operations, which the host does in about a millisecond.
ACCELERATED_OPERATIONS = 2**24
#: A walk lists up to this many terms of one rule for a cell, rather than keep the rule's partial products.
WALKED_TERMS = 2**10
#: A walk first has room for this many steps in each derivation, and this many terms in all. Each retry has more.
WALK_STEPS, WALK_TERMS, WALK_GROWTH = 128, 2**16, 4
#: A new example keeps the terms of earlier ones only if they take less than this fraction of the room, as 1 / n.
WALK_KEPT_SHARE = 16
#: A sample finds its term among up to this many by counting, and among more by bisection.
WALK_COUNTED_TERMS = 128
#: A best derivation of charts with more cells than this is found by the loops' backward pass, which keeps far less.
#: That pass first has room to list the second number of reads.
WALKED_CELLS, TRAIL_ROWS = 2**17, 2**22
#: In a compiled graph a result is dense. One of more cells may fit only with its pattern, so it ends the graph.
TRACED_CELLS = 2**26
#: A start tensor this small is made dense just to say which of its cells is zero.
SMALL_BATCH = 2**20
#: The search for a narrow factorization restarts this often, and looks at this many nodes. It never reads the clock.
TREEWIDTH_RESTARTS, TREEWIDTH_EFFORT = 16, 300_000

# The fit and the store

#: A block of frames has about this many cells of counts and labels, which bounds the fit's memory.
FIT_BLOCK_CELLS = 2**23
#: The cells in the tables of pairs for the atom totals that are summed at once.
FIT_TABLE_CELLS = 2**20
#: Frames with fractional counts go through QR this many at a time, which stays in cache.
FIT_QR_FRAMES = 2048
#: Summing costs milliseconds however few the frames, so smaller batches than this wait for more.
FIT_WORTH_SUMMING = 2**13
#: The most frames and batches that wait so.
FIT_WAITING_FRAMES, FIT_WAITING_BATCHES = 2**15, 1024
#: Up to this many types, a dense matrix of counts is not searched for its zeros.
FIT_FEW_TYPES = 6
#: With fewer sources than this for each rank, the ranks also share each source.
SOURCES_PER_RANK = 8
#: Frames that come one by one are gathered into blocks of this many, or fewer if they hold labels for each atom.
GATHERED_FRAMES, GATHERED_ATOM_FRAMES = 2048, 1024
#: The items that a data loader's worker fetches at once.
FETCHED_ITEMS = 256
#: Readers take this much of a file at a time, so that memory does not grow with it.
XYZ_CHUNK_BYTES, DEEPMD_SLICE_VALUES, DEEPMD_SLICE_FRAMES = 2**20, 2**18, 2**16
#: An LMDB is mapped afresh once this much of it may be in memory.
LMDB_MAPPED_BYTES = 2**22
#: Ranks that compare their copies of a file hash this much between looks at the clock.
HASHED_BYTES = 2**22
#: The message about an unknown key lists those of this many sources, and of this many frames of each.
SURVEYED_SOURCES, SURVEYED_FRAMES = 100, 1000
#: A message lists at most this many values of a key or paths, so no more are kept for it.
REMEMBERED_VALUES = 8
#: `verify` lists this many frames that fail one of the user's checks, and counts the rest, to bound its memory.
LISTED_FAILURES = 1000
#: An open store keeps this many shards' metadata and this many decoded chunks.
OPEN_SHARDS, CACHED_CHUNKS = 1024, 1024
#: Zarr holds several copies of what it is reading, so an audit reads this many chunks at a time.
AUDITED_CHUNKS = 16

# Printing

#: A tensor is printed in pieces of about this many numbers, so that its text is never held whole.
PRINTED_AT_ONCE = 2**16
