// A sort of short rows in one pass: a CTA counts the elements that come before its own.

#pragma once

// `leads(other)` must be a strict total order. `order` gets the first `most` positions.
template <int Threads, class Leads>
DEVICE void place_by_rank(int own, int size, int most, int* order, Leads leads) {
  int rank[] = {0};
  UNROLL_BY_4 for (int other = threadIdx.x; other < size; other += Threads) rank[0] += leads(other);
  share<Threads, 1>(rank, sum<int>);
  if (threadIdx.x == 0 && rank[0] < most) order[rank[0]] = own;
}
