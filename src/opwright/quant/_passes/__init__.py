"""The passes, in their order: simplify, fold, place, observe, convert, measure and lower."""
