"""Running compiled loops on a GPU, or in its emulator.

`launches` starts a pass and never waits. `passes` waits for its status, as the general way of a call needs. `repeat`
is the warm call, which leaves to the GPU what that status calls for. No kernel runs before it has passed its `trials`.
"""
