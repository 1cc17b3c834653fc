/* Lists of rows that lie in other blocks, until they are gathered into one. */
#ifndef KAPPA_ENGINE_PIECES_H
#define KAPPA_ENGINE_PIECES_H

#include "engine/relations/block.h"

/* Consecutive rows of a block, holding a reference to it. */
typedef struct Piece {
    struct Piece *next;
    Block *block;
    int64_t start;
    int64_t rows;
    KappaHeapPart heaps[]; /* one for each variable-length column */
} Piece;

typedef struct Pieces {
    Piece *first;
    Piece *last;
    int64_t rows;
    int64_t bytes; /* roughly */
} Pieces;

Piece *piece_create(Block *block, int64_t start, int64_t rows, const KappaHeapPart *heaps);
Piece *piece_of_block(Block *block);
Piece *piece_split_last_row(Piece *piece);
void pieces_add(Pieces *pieces, Piece *piece);
void pieces_join(Pieces *to, Pieces *from);
void pieces_free(Run *run, Lane *lane, Pieces *pieces);

#endif
