-- The records of past IDs. Only the library writes them: see pg/import/README.md.

CREATE TABLE _snowflake.given_ids (
    node_bits bigint, lane int, up_to bigint, ids bigint[] NOT NULL,
    PRIMARY KEY (node_bits, lane, up_to)
);
COMMENT ON TABLE _snowflake.given_ids IS 'The IDs that were given one by one for past times';

-- The library reads and writes its pages directly: see pg/generator/reservations.h.
CREATE TABLE _snowflake.reserved_ids (
    epoch_ms bigint NOT NULL, shape bigint NOT NULL, node_bits bigint NOT NULL,
    first_tick bigint NOT NULL, end_tick bigint NOT NULL, first_sequence bigint NOT NULL, end_sequence bigint NOT NULL,
    transaction xid8 NOT NULL, runs bytea NOT NULL
) USING heap;
ALTER TABLE _snowflake.reserved_ids ALTER runs SET STORAGE PLAIN;
COMMENT ON TABLE _snowflake.reserved_ids IS 'The IDs that the generator, renumberings and imports have reserved';

-- A dump carries both in the way of _snowflake.restored_marks.
CREATE TABLE _snowflake.restored_reservations (
    epoch_ms bigint, shape bigint, node_bits bigint, first_tick bigint, end_tick bigint, first_sequence bigint,
    end_sequence bigint, runs bytea,
    CHECK (_snowflake.merge_reservation(epoch_ms, shape, node_bits, first_tick, end_tick, first_sequence, end_sequence,
                                        runs) IS TRUE)
);
COMMENT ON TABLE _snowflake.restored_reservations IS 'Carries _snowflake.reserved_ids through dump and restore';

-- The dumps of earlier releases bring a mark with no reservations, so today's put theirs in another table.
CREATE TABLE _snowflake.dumped_marks (LIKE _snowflake.restored_marks INCLUDING CONSTRAINTS);
COMMENT ON TABLE _snowflake.dumped_marks IS 'Carries the durable mark through dump and restore';

ALTER TABLE _snowflake.restored_marks ADD CHECK (_snowflake.reserve_lower_halves(mark_ms));
COMMENT ON TABLE _snowflake.restored_marks IS 'Takes the durable mark from a dump of an earlier release';
