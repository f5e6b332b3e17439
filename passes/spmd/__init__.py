"""Programs for several chips: partitioning, and the shaping and scheduling of collectives.

`spmd-partition` runs right after inlining, so all later passes see one device's program. Here, as in the IR, "chip"
means a device, of which some real chips have two.

A gathered copy serves only the next few matmuls, so a backward pass gathers its weights again instead of keeping them.
"""
