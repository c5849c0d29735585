"""ALFWorld for evoh: two engines, the official and generated games, a belief store and a teacher."""
