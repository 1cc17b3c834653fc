CREATE FUNCTION kappa.point_in_polygon(points kappa.input, polygons kappa.input)
RETURNS TABLE (category text, point_id int8, polygon_id int8) LANGUAGE cuda STABLE AS $$
  #pragma kappa input points(id int8, x float8, y float8)
  #pragma kappa input polygons(id int8, vertices point[])
  #pragma kappa options(--fmad=false)
  #include "launching"
  #include "pacing"

  using Outlines = kappa::column<kappa::array<kappa::point>>;
  struct alignas(32) Box { double left, right, bottom, top; };

  __device__ void check_place(kappa::point p) {
    kappa::require(fabs(p.x) < 1e150 && fabs(p.y) < 1e150, "a coordinate is NaN, infinite or above 1e150",
                   "Filter out such rows.");
  }

  __global__ void find_boxes(const Outlines outlines, Box *boxes) {
    int64_t i = grid_index();
    if (i >= outlines.size()) return;
    kappa::require(outlines[i].size() >= 3, "a polygon has fewer than 3 vertices", "Filter out such rows.");
    Box box = {INFINITY, -INFINITY, INFINITY, -INFINITY};
    Pace pace;
    for (kappa::point v : outlines[i]) {
      pace.add(4);
      check_place(v);
      box = {fmin(box.left, v.x), fmax(box.right, v.x), fmin(box.bottom, v.y), fmax(box.top, v.y)};
    }
    // Products of smaller distances would vanish, which reads as a point on an edge.
    double extents[] = {box.right - box.left, box.top - box.bottom};
    for (double extent : extents)
      kappa::require(extent == 0 || extent > 1e-100, "a polygon is thinner than 1e-100", "Scale the coordinates up.");
    boxes[i] = box;
  }

  // Counts the outline's turns around the point, by the edges that cross the ray to its right. An edge gives the same
  // product, negated, when a neighbouring polygon runs along it the other way, so no point falls between the two.
  __device__ bool contains(kappa::array<kappa::point> outline, kappa::point p, Pace &pace) {
    int turns = 0;
    kappa::point a = outline[outline.size() - 1];
    for (kappa::point b : outline) {
      pace.add(2);
      double side = (a.x - p.x) * (b.y - p.y) - (b.x - p.x) * (a.y - p.y);
      if (side == 0 && (a.x - p.x) * (b.x - p.x) <= 0 && (a.y - p.y) * (b.y - p.y) <= 0) return true;
      if ((a.y > p.y) != (b.y > p.y) && (side > 0) == (b.y > a.y)) turns += side > 0 ? 1 : -1;
      a = b;
    }
    return turns != 0;
  }

  // Tries the outlines from `first` up to `end`. Pairs that do not fit are only counted.
  __global__ void join(const int64_t *ids, const double *x, const double *y, int64_t count, const int64_t *outline_ids,
                       const Outlines outlines, const Box *boxes, int64_t first, int64_t end, int64_t room,
                       int64_t *found, int64_t *point_ids, int64_t *polygon_ids) {
    int64_t row = grid_index();
    if (row >= count) return;
    kappa::point p = {x[row], y[row]};
    check_place(p);
    Pace pace;
    for (int64_t i = first; i < end; i++) {
      Box box = boxes[i];
      if (p.x < box.left || p.x > box.right || p.y < box.bottom || p.y > box.top) continue;
      if (!contains(outlines[i], p, pace)) continue;
      int64_t place = atomicAdd(found, (int64_t)1);
      if (place < room) point_ids[place] = ids[row], polygon_ids[place] = outline_ids[i];
    }
  }

  #pragma kappa host per_chunk
  auto &boxes = kappa::state<Box>("boxes", polygons.rows);
  if (first_chunk) find_boxes<<<blocks_for(polygons.rows), BLOCK>>>(polygons.vertices, boxes);
  for (int64_t room = 2 * points.rows;;) {
    kappa::buffer<int64_t> found(1), point_ids(room), polygon_ids(room);
    // Without polygons there is still one launch, which checks the points.
    in_turns(max(polygons.rows, (int64_t)1), 1, 16 * max(points.rows, FULL_GRID), [&](int64_t first, int64_t count) {
      join<<<blocks_for(points.rows), BLOCK>>>(points.id, points.x, points.y, points.rows, polygons.id,
                                               polygons.vertices, boxes, first, min(first + count, polygons.rows), room,
                                               found, point_ids, polygon_ids);
    });
    int64_t pairs = found.get(0);
    if (pairs <= room) return emit_columns(pairs, point_ids, polygon_ids);
    room = pairs;
  }
$$;
COMMENT ON FUNCTION kappa.point_in_polygon IS
  'joins points(id, x, y) to the polygons(id, vertices) that they are in or on';

-- Only the text of a polygon shows its vertices, so that must have all their digits.
CREATE FUNCTION kappa.vertices(outline polygon) RETURNS point[] IMMUTABLE STRICT PARALLEL SAFE
SET extra_float_digits = 1
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT ARRAY(SELECT vertex[1]::point FROM regexp_matches(outline::text, '[(][^()]+[)]', 'g') vertex)
$$;
COMMENT ON FUNCTION kappa.vertices IS 'a polygon in the form that point_in_polygon takes';
