-- The formats of core/text/id_text.h. Zero digits fill a text to its width. Spare bits follow the ID to fill the
-- last digit, so a format that has them is read only at its full width.
CREATE FUNCTION _snowflake.text_format(
    format text, OUT name text, OUT digits text, OUT width int, OUT spare_bits int)
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    name := lower(format COLLATE "C");
    digits := CASE name
        WHEN 'decimal' THEN '0123456789'
        WHEN 'base62' THEN '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz'
        WHEN 'base62_sortable' THEN '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz'
        WHEN 'base64url' THEN 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_'
        WHEN 'base58' THEN '123456789abcdefghijkmnopqrstuvwxyzABCDEFGHJKLMNPQRSTUVWXYZ'
        WHEN 'base36' THEN '0123456789abcdefghijklmnopqrstuvwxyz'
        WHEN 'base32' THEN '0123456789ABCDEFGHJKMNPQRSTVWXYZ'
        WHEN 'zbase32' THEN 'ybndrfg8ejkmcpqxot1uwisza345h769'
        WHEN 'hex' THEN '0123456789abcdef' END;
    IF digits IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('unknown ID format "%s"', format),
            HINT = 'The formats are decimal, base62, base62_sortable, base64url, base58, base36, base32, zbase32, hex.';
    END IF;
    width := CASE name WHEN 'base62_sortable' THEN 11 WHEN 'base64url' THEN 11 WHEN 'base32' THEN 13
                       WHEN 'hex' THEN 16 ELSE 1 END;
    spare_bits := CASE name WHEN 'base64url' THEN 2 ELSE 0 END;
END
$$;

CREATE FUNCTION snowflake_encode(id bigint, format text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    form record := _snowflake.text_format(format COLLATE "C");
    radix int := length(form.digits);
    rest bigint := id / (radix >> form.spare_bits);
    result text := substr(form.digits, ((id % (radix >> form.spare_bits))::int << form.spare_bits) + 1, 1);
BEGIN
    IF id < 0 THEN
        RAISE numeric_value_out_of_range USING
            MESSAGE = format('ID %s is negative', id), HINT = 'Filter out values that are not IDs.';
    END IF;
    WHILE rest > 0 OR length(result) < form.width LOOP
        result := substr(form.digits, (rest % radix)::int + 1, 1) || result;
        rest := rest / radix;
    END LOOP;
    RETURN result;
END
$$;

-- Pasted text as a format's own digits: without the white space around it, and in the format's letter case.
CREATE FUNCTION _snowflake.plain_digits(pasted text, format text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- No-break, thin, zero-width, narrow and wide spaces, and the byte order mark.
    wide_spaces bytea := decode('c2a0e28089e2808be280afe38080efbbbf', 'hex');
    body text COLLATE "C" := btrim(pasted, E' \t\n\r\f\013'
        || CASE getdatabaseencoding() WHEN 'UTF8' THEN convert_from(wide_spaces, 'UTF8') ELSE '' END);
BEGIN
    RETURN CASE WHEN format = 'base32' THEN translate(upper(body), 'OIL-', '011')
                WHEN format = 'base64url' THEN regexp_replace(body, '==?$', '')
                WHEN format IN ('hex', 'base36', 'zbase32') THEN lower(body)
                ELSE body END;
END
$$;

CREATE FUNCTION snowflake_decode(text text, format text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    form record := _snowflake.text_format(format COLLATE "C");
    body pg_catalog.text COLLATE "C" := _snowflake.plain_digits(left($1, 257) COLLATE "C", form.name);
    foreign_characters pg_catalog.text COLLATE "C" := translate(body, form.digits, '');
    fault pg_catalog.text := CASE
        WHEN octet_length($1) > 256 THEN format('It has %s bytes, and the limit is 256.', octet_length($1))
        WHEN body = '' THEN 'The text holds no digits.'
        WHEN foreign_characters <> '' AND body ~ '^\d+([.,]\d+)?[Ee]\+?\d+$'
            THEN 'This is a rounded number, as a spreadsheet writes it. Its last digits are lost.'
        WHEN foreign_characters <> '' THEN format('Character "%s" is not allowed.', left(foreign_characters, 1))
        WHEN form.spare_bits > 0 AND length(body) <> form.width
            THEN format('Expected %s digits, found %s.', form.width, length(body)) END;
    value numeric := 0;
BEGIN
    IF fault IS NULL THEN
        FOR place IN 1..length(body) LOOP
            value := value * length(form.digits) + strpos(form.digits COLLATE "C", substr(body, place, 1)) - 1;
        END LOOP;
        IF div(value, 1 << form.spare_bits) > 9223372036854775807 THEN
            RAISE numeric_value_out_of_range USING MESSAGE = format('%s ID "%s" is out of range', form.name, $1),
                DETAIL = 'It is above the largest bigint.';
        ELSIF value % (1 << form.spare_bits) = 0 THEN
            RETURN div(value, 1 << form.spare_bits)::bigint;
        END IF;
    END IF;
    RAISE invalid_text_representation USING
        MESSAGE = format('invalid %s ID: "%s"', form.name, left($1, 256)),
        DETAIL = coalesce(fault, 'The last digit sets bits beyond the end of the value.'),
        HINT = format('Check that the text was copied whole and exactly. The digits are %s.', form.digits);
END
$$;
