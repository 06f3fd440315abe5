-- Holds the current source, which replace.sql runs twice. A call of add_part() for each part follows.

CREATE UNLOGGED TABLE _snowflake_update.parts (place int GENERATED ALWAYS AS IDENTITY, path text, statements text);

-- `since` is the version that parts.txt gives for the part, or ''.
CREATE PROCEDURE _snowflake_update.add_part(path text, since text, release text, statements text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO _snowflake_update.parts (path, statements)
    SELECT path, regexp_replace(statements, '^CREATE (FUNCTION|PROCEDURE|VIEW|TRIGGER) ', 'CREATE OR REPLACE \1 ', 'gn')
    WHERE since = '' OR string_to_array(since, '.')::int[] > string_to_array(release, '.')::int[]
$$;

-- Runs that part, or else all that have not run. It leaves search_path alone: the source relies on the script's.
CREATE PROCEDURE _snowflake_update.run_parts(only_path text DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    part _snowflake_update.parts;
BEGIN
    FOR part IN SELECT * FROM _snowflake_update.parts p WHERE p.path = coalesce(only_path, p.path) ORDER BY p.place LOOP
        EXECUTE part.statements;
        DELETE FROM _snowflake_update.parts p WHERE p.place = part.place;
    END LOOP;
END
$$;
