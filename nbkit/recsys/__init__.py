"""LightGCN from a user's file to recommendations: read, split, train, judge, save and use."""
