-- Searches are exact: under a narrow filter an approximate index misses most of the nearest passages.

-- `facets` has a digest for each key of the metadata with its value. Vectors have length 1.
CREATE TABLE passages (
    source_id bigint REFERENCES sources ON DELETE CASCADE,
    number bigint,
    model_digest bytea NOT NULL,
    facets bytea[] NOT NULL,
    embedding vector NOT NULL,
    passage bytea NOT NULL,
    PRIMARY KEY (source_id, number)
);
ALTER TABLE passages ALTER embedding SET STORAGE MAIN;
CREATE INDEX ON passages (model_digest);
CREATE INDEX ON passages USING gin (facets);

CREATE TYPE new_passage AS (facets bytea[], embedding real[], passage bytea);
CREATE TYPE put_source AS (source bytea, model bytea, digest bytea, passages new_passage[]);
CREATE FUNCTION put_source(w put_source) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    stored_id bigint;
BEGIN
    IF cardinality(w.passages) = 0 THEN
        DELETE FROM sources WHERE model_digest = sha256(w.model) AND source_digest = sha256(w.source);
        RETURN 0;
    END IF;
    INSERT INTO sources (model_digest, source_digest, model, source, digest)
    VALUES (sha256(w.model), sha256(w.source), w.model, w.source, w.digest)
    ON CONFLICT (model_digest, source_digest) DO UPDATE SET digest = excluded.digest
    RETURNING id INTO stored_id;
    DELETE FROM passages WHERE source_id = stored_id;
    INSERT INTO passages
    SELECT stored_id, ordinality, sha256(w.model), facets, embedding::vector, passage
    FROM unnest(w.passages) WITH ORDINALITY;
    RETURN 0;
END $$;

CREATE FUNCTION nearest(model bytea, query real[], wanted bytea[], count bigint)
RETURNS TABLE (passage bytea, score float8)
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET plan_cache_mode = force_custom_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT passages.passage, inner_product(embedding, query::vector) AS similarity
    FROM passages
    WHERE model_digest = sha256(model) AND (cardinality(wanted) = 0 OR facets @> wanted)
    ORDER BY similarity DESC, source_id, number
    LIMIT count;
END $$;
