"""From the columns of a table, in any format, to interactions: IDs, dates, filters and names."""
