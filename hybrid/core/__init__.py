"""Building blocks of every layer: errors, options, file I/O, hashing, ragged arrays, JIT and SIMD."""
