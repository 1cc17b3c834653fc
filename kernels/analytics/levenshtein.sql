CREATE FUNCTION kappa.levenshtein(a text, b text) RETURNS int4 LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
  #include "pacing"
  constexpr int MOST_CHARACTERS = 4096;

  // A character's bytes as one number, which is all that a test for equality needs.
  __device__ uint32_t next_character(const uint8_t *&at) {
    uint32_t character = *at++;
    for (int rest = kappa::character_size(character) - 1; rest > 0; rest--) character = character << 8 | *at++;
    return character;
  }

  __device__ int count_characters(kappa::bytes text) {
    int count = 0;
    int64_t at = 0;
    for (; at < text.size(); at += kappa::character_size(text.data()[at]))
      if (++count % 65536 == 0) end_if_cancelled();
    kappa::require(at == text.size(), "a text ends in the middle of a character", "Repair or filter out such rows.");
    return count;
  }

  // Myers's algorithm ("A fast bit-vector algorithm for approximate string matching based on dynamic programming",
  // 1999). It keeps only whether the table rises or falls from each cell to the next, for a strip of 32 rows at a time.
  template <int BITS>
  __device__ int edit_distance(const uint8_t *down, int height, const uint8_t *across, int width) {
    uint32_t edge_rises[MOST_CHARACTERS / 32], edge_falls[MOST_CHARACTERS / 32];  // below the strip before
    int distance = height;
    Pace pace;
    for (int top = 0; top < height; top += 32) {
      pace.add(4 * (width + 32));
      int strip = min(32, height - top);
      uint32_t planes[BITS] = {};  // each has one bit of every character of the strip
      for (int i = 0; i < strip; i++) {
        uint32_t character = BITS == 8 ? *down++ : next_character(down);
        for (int bit = 0; bit < BITS; bit++) planes[bit] |= (character >> bit & 1) << i;
      }
      uint32_t rises = ~0u, falls = 0;
      const uint8_t *at = across;
      for (int left = 0; left < width; left += 32) {
        uint32_t rises_in = top ? edge_rises[left / 32] : ~0u, falls_in = top ? edge_falls[left / 32] : 0;
        uint32_t rises_out = 0, falls_out = 0;
        for (int j = 0; j < min(32, width - left); j++) {
          uint32_t character = BITS == 8 ? *at++ : next_character(at), equal = ~0u;
          for (int bit = 0; bit < BITS; bit++) equal &= planes[bit] ^ ((character >> bit & 1) - 1);
          uint32_t kept = equal | falls, fall_in = falls_in >> j & 1;
          equal |= fall_in;
          uint32_t carried = (((equal & rises) + rises) ^ rises) | equal;
          uint32_t side_rises = falls | ~(carried | rises), side_falls = rises & carried;
          rises_out |= (side_rises >> (strip - 1) & 1) << j;
          falls_out |= (side_falls >> (strip - 1) & 1) << j;
          side_rises = side_rises << 1 | (rises_in >> j & 1);
          rises = side_falls << 1 | fall_in | ~(kept | side_rises);
          falls = side_rises & kept;
        }
        if (top + strip == height) distance += __popc(rises_out) - __popc(falls_out);
        else edge_rises[left / 32] = rises_out, edge_falls[left / 32] = falls_out;
      }
    }
    return distance;
  }

  #pragma kappa row
  int in_a = count_characters(a), in_b = count_characters(b), height = max(in_a, in_b), width = min(in_a, in_b);
  kappa::require(width <= MOST_CHARACTERS, "the shorter text has more than 4096 characters", "Cut it with left().");
  const uint8_t *down = in_a > in_b ? a.data() : b.data(), *across = in_a > in_b ? b.data() : a.data();
  return in_a == a.size() && in_b == b.size() ? edit_distance<8>(down, height, across, width)
                                              : edit_distance<32>(down, height, across, width);
$$;
COMMENT ON FUNCTION kappa.levenshtein IS 'the fewest insertions, deletions and replacements of characters from a to b';
