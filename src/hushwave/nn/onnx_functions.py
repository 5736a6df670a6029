"""The ONNX forms of the fused kernels: loops, which the exporter cannot generate.

A module emits a node of the `hushwave` domain, and export replaces it with the function's body.
"""

DOMAIN = "hushwave"
_HEADER = f'<domain: "{DOMAIN}", opset_import: ["" : 18]>'

# One head of one sequence at a time, so that its scores stay in the cache. All inputs but
# `matrices` have the length axis last. The weights are not normalized: the caller appends a row of
# ones to the values, and divides by that row of the sums.
_ATTENTION = """
SharedKeyAttention (matrices, queries, keys, values) => (sums) {
    key_rows = Transpose <perm = [0, 2, 1]> (keys)
    sums = Scan <num_scan_inputs = 3, body = head_body (q, k, v) => (y) {
        group_queries = MatMul (matrices, q)
        scores = MatMul (k, group_queries)
        weights = Exp (scores)
        y = MatMul (v, weights)
    }> (queries, key_rows, values)
}
"""

# Inputs are (length, 1, channels, sequences) or (length, states, 1, sequences), and `rates` is
# (states, channels, sequences): with the sequences innermost, every broadcast runs along a long
# row. A product with a row of ones sums over the states several times faster than ReduceSum.
_SCAN = """
SelectiveScan <directions, output_directions> (initial, rates, ones, step, input, write, read) =>
(y) {
    last, y = Scan <
        num_scan_inputs = 4,
        scan_input_directions: ints = @directions,
        scan_output_directions: ints = @output_directions,
        body = step_body (state, step_t, input_t, write_t, read_t) => (next_state, y_t) {
            exponent = Mul (step_t, rates)
            decay = Exp (exponent)
            decayed = Mul (decay, state)
            update = Mul (input_t, write_t)
            next_state = Add (decayed, update)
            readout = Mul (next_state, read_t)
            rows = Flatten (readout)
            y_t = MatMul (ones, rows)
        }
    > (initial, step, input, write, read)
}
"""

FUNCTIONS = [_HEADER + text for text in (_ATTENTION, _SCAN)]
