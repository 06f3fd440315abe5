-- The library reads and writes its page directly: see pg/generator/spare_mark.h.
CREATE TABLE _snowflake.spare_mark (mark_ms bigint NOT NULL) USING heap;
COMMENT ON TABLE _snowflake.spare_mark IS 'Carries the durable mark through pg_upgrade';

-- From here on the mark does not depend on the sequence's last_value.
SELECT _snowflake.merge_mark(0);
