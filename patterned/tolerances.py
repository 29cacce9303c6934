"""Every number that can decide an answer. Those that decide only speed are in `thresholds`."""

from decimal import Decimal

#: The unit in the last place of float64, in which all cycles are solved.
EPSILON = 2.0**-52
#: Smaller numbers lose digits to underflow, so their errors are measured against this one.
LEAST_NORMAL = 2.0**-1022

# The edge of divergence

#: A system counts as critical if changing its weights by this many units in the last place makes it so.
CRITICAL_ULPS = 4
#: A 16-bit weight is computed in a wider type and rounded once, so its band is just under half its last place.
NARROW_BAND = 7 / 16
#: Equal terms round the same way each time, so a sum is off by up to this many units for each term.
ULPS_PER_TERM = 1 / 4
#: Earlier loops magnify their weights' rounding. The critical band follows up to this width, or this many
#: times its own, whichever is more. Beyond that, a system is taken as it stands.
WIDEST_BAND, MOST_WIDENING = 1e-9, 16
#: A system on which Newton's method broke down can be critical only if its residual was once this small.
NEAR_MISS = 1e-2
#: A solution that amplifies errors by this share of 1 / band (linear) or 1 / √band (nonlinear) may be critical.
DOUBTFUL_LINEAR, DOUBTFUL_NONLINEAR = 0.25, 0.3
#: Inverse iteration factors (1 + shift) I − J, which must stay regular for any system within the band. The shift
#: is at least this, and this many bands; near a double root it grows by a factor until the matrix is regular.
LEAST_SHIFT, SHIFT_IN_BANDS, SHIFT_GROWTH, MOST_SHIFTS = 1e-11, 64, 30.0, 8
#: Perron vectors that change by less than this are final. Their errors enter the spectral radius squared.
SETTLED_EIGENVECTOR = 1e-13
#: The relative step of the finite difference that gives the curvature at a double root.
CURVATURE_STEP = 1e-4
#: Inverse iteration and the search for a double root converge in a few steps or not at all.
MOST_EDGE_STEPS = 40
#: A Jacobian that is the same here as at 1 is constant: no coefficient is small enough to hide in between.
FAR_POINT = 1e30

# Newton's method

#: After a relative step this small, what is left of the error is below rounding.
SETTLED = 2.0**-46
#: A step that shrinks by this factor shows fast convergence, so it bounds the error that is left.
FAST_DECLINE = 8
#: Steps that shrink by less than this, at a residual within this many units of rounding, only chase noise.
STALLED_RATE, STALLED_ULPS = 0.75, 64
#: The steps of iterative refinement for a linear system, each of which gains several digits.
MOST_REFINEMENTS = 12
#: Beyond this amplification of rounding errors, a solution is polished with exact residuals.
ILL_CONDITIONED = 2.0**11
#: Polishing corrects rounding. A first step above this is something else, and is not taken.
LARGEST_POLISH = 1e-3
#: Rational arithmetic is slow, so systems with more factors than this go without polishing.
MOST_EXACT_FACTORS = 20_000
#: Iteration must bring each residual below this share of its entry's terms.
KRYLOV_ACCURACY = 2.0**-46
#: What one round of it can reach in float64.
KRYLOV_ROUND_ACCURACY = 1e-11
#: A residual within this share of the constant term proves that a series converges, and gives the size of its sum.
ROUGH_RESIDUAL = 0.25
#: A small cycle has no precise residuals. It is settled after a step this small, whose square is below rounding, if it
#: amplifies errors by no more than this, within this many steps.
QUADRATIC_STEP, WELL_CONDITIONED, MOST_SWEPT_STEPS = 2.0**-31, 32.0, 30

# Markov chains

#: Beyond `ILL_CONDITIONED`, a chain is eliminated without subtraction. One with more states than this must amplify
#: errors by this much.
SMALL_CHAIN, STIFF = 1500, 2.0**20
#: A stiff chain is eliminated if that takes up to this many operations, or this many for each entry.
CHAIN_OPERATIONS, CHAIN_OPERATIONS_PER_ENTRY = 10**11, 10**5

#: Unless `kmax` says otherwise, an iteration may take this many steps.
MOST_STEPS = 1000
#: Whether a series with weights of both signs converges is found from dense powers up to so many unknowns, and beyond
#: that by summing at most so many of its terms.
SIGNED_DENSE_UNKNOWNS, MOST_SIGNED_TERMS = 2048, 100_000
#: A policy changes only for a gain of this share of a value, which no solver's rounding reaches.
POLICY_GAIN = 2.0**-43
#: While the best policy is sought, each step loses this share, so that every policy has a finite value.
VANISHING_DISCOUNT = 2.0**-33
#: A dense process is solved in plain LAPACK if no action's moves add up to more than this. If its products have at most
#: so many weights, none beyond this size, then nothing overflows, and what underflows is below 1e-200.
DENSE_DISCOUNT, DENSE_FACTORS, DENSE_WEIGHT = 0.9999, 4, 1e15
#: A policy that never ends must gain or lose this share of the greatest reward in each step, or its value is refused.
LEAST_DRIFT = 1e-5

#: A cycle's solvers leave an error far below 1/2 in an integer up to this.
SOLVED_INTEGERS = 2**32

# The range of floats

#: The product of two numbers above this does not underflow.
FAINT = 1e-150

#: A chain that takes more steps than this, on average, can make a visible count of a share that has underflowed.
LONG_STAY = 1e20
#: Nor does that of this many numbers of float32, and sums of such products do not overflow.
FLOAT32_FACTORS = 6
#: Results that differ by more than this have lost a term, and not just the last digits of a large logarithm.
LOST_TO_RANGE = 1e-8
#: A program of up to this many operations is listed for wide numbers without first asking logarithms if it must be.
LISTED_FOR_RANGE = 10**5
#: Rules with braces or other aggregators are checked by a run whose products stop at 2 to the power of ± this.
SATURATION_BITS = 1000

# The log semiring

#: An unknown that outgrows its unit by this factor gets a new one, well before it could overflow.
OUTGROWN = 8.0
#: Each new unit costs a linear system one more step, up to this many.
MOST_RESCALINGS = 1000
#: Logarithms this large have few digits left, and come only from divergence.
RUNAWAY_LOG = 1e11
#: A logarithm this low stands for zero, as -1e30 often does. A step relative to it would be lost in rounding.
MASKED_LOG = -1e11
#: No float has a logarithm beyond this, so a larger weight on a cycle is a mask and not a size.
LARGEST_LOG = 745

#: Compiled loops trust each type with weights and results up to this size. Beyond it they run again in a wider format.
TRUSTED_LOG = {"float32": 2**21, "float64": 2**60}
#: In their matrix products, no product of two entries above this power of 2 underflows. Nor can what does underflow
#: matter to a sum above its square.
FAINT_EXPONENT = {"float32": -36, "float64": -300}
#: On a GPU, a warm call takes its gradients with smaller masks if a total has more bits than this before the point.
#: Sums of logarithms keep their digits longer than choices among them.
COARSE_BITS = {"sums": 50, "choices": 40}
#: A kernel passes its trial if it is this near to the CPU, relative to the largest number, in each type.
TRIAL_ERROR = {"float32": 1e-3, "float64": 1e-8}
#: Loops use float32 only if no gradient gets more than this many additions, on average.
FLOAT32_ADDITIONS = 2**14

# Plain iteration

#: The rate of convergence is measured over this many steps, so that short periods do not fool it.
RATE_WINDOW = 12
#: The estimate of the remaining error is itself rough, so it must be this many times below the tolerance.
ERROR_MARGIN = 4
#: Weights rounded more coarsely than this are iterated to this share of their last place, not until nothing changes.
COARSE_ROUNDING, SHARE_OF_LAST_PLACE = 1e-9, 1 / 16

# The fit, which solves its normal equations in 120 digits

#: A pivot that has shrunk by this much is what rounding left of zero.
FIT_VANISHED_PIVOT = Decimal("1e-80")
#: Refinement ends at this relative step, far below what float64 shows, or gives way to a direct solve.
FIT_REFINED, FIT_MOST_REFINEMENTS = Decimal("1e-45"), 30
#: A bias or a spread this far below its scale is what refinement left of zero.
FIT_NEGLIGIBLE = Decimal("1e-40")
#: Above this ratio of eigenvalues, each float64 solve gains five digits, and the rank is beyond doubt.
FIT_WELL_CONDITIONED = 1e-11
#: Each group has sums of its own, so a key with more values than this, such as an identifier, is refused.
FIT_MOST_GROUPS = 1000

# Masks that derivations cannot avoid

#: A log-weight beyond this may be a mask, or the sum of up to this many.
LEAST_MASK, MASKS_IN_ONE_WEIGHT = 5e3, 64
#: The mask that stands in for it is this many times the largest score, or the square of this if that is more.
MASK_GAP = 32.0
#: It is large enough if the mean number of masks in a derivation is this near to a whole number.
WHOLE_MASKS = 1e-11
#: Gradients are taken with small masks if the last place of a total is above the first. Queries are refused if, for
#: want of them, their error may be above the second.
COARSE_TOTAL, USELESS_QUERY = 1e-9, 1e-3

# Queries

#: Weights whose sums along some axis are all this near to 1 look like probabilities.
NORMALIZED = 1e-4

#: In a mean of log-weights, a mask counts as no less than minus this, so that sums of such scores cannot overflow.
GREATEST_SCORE = 1e200
#: A term this many nats below the best of its cell is never drawn. A draw has 53 bits, which resolve 37 nats.
LEAST_DRAWN_LOG = 45.0
#: A model's changed rules use a score once if its expected uses are this near to 1, which float32 can tell.
USED_ONCE = 1e-2

# Belief propagation

#: It has converged when no message would change by more than this in a round without damping.
BELIEF_CHANGE = 1e-9
#: A log-weight of zero stands this far below twice the least other one. That leaves messages some 12 digits.
BELIEF_FLOOR = 1000
#: A case is impossible if its beliefs put more than this on zeros. Otherwise they put next to nothing there.
BELIEF_AT_FLOOR = 0.25
