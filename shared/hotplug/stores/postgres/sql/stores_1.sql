-- Users' text is `bytea` throughout, since `text` cannot hold NUL. Where it may be long, the key is its digest.
--
-- Each write is a function of one composite argument, so that many can go in one statement. It returns a number
-- that is not negative, or -1 if a later attempt owns the run, or -2 if it would leave a gap. A refusal changes nothing.
-- Sequential scans are off, or a plan made for a new, empty table would be kept as the table grows.

CREATE TABLE identities (
    kind text PRIMARY KEY,
    identity uuid NOT NULL DEFAULT gen_random_uuid()
);

-- Runs

CREATE TABLE runs (
    run_id bytea PRIMARY KEY,
    version bigint NOT NULL,
    cursor bytea NOT NULL,
    labels bytea[] NOT NULL,
    head bytea NOT NULL,
    invoke bytea,
    output bytea
) WITH (fillfactor = 80);

-- Finds the runs that long lists have in common, in no order. Every search reads the pending list, so it is kept short.
CREATE INDEX ON runs USING gin (labels) WITH (gin_pending_list_limit = 256);

-- Every list of runs, in order. A cursor ends in its run's id, so a list is read from the index alone.
-- A run leaves a few dead rows as its status changes, so vacuum comes early.
CREATE TABLE run_labels (
    label bytea,
    cursor bytea,
    PRIMARY KEY (label, cursor)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- `expected` is the stored version, or 0 for none. An `invoke` or `output` that is null stays as it is.
CREATE TYPE swap_run AS (
    run_id bytea, expected bigint, version bigint, cursor bytea, labels bytea[], head bytea, invoke bytea, output bytea
);
CREATE FUNCTION swap_run(w swap_run) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    stored record;
BEGIN
    IF w.expected = 0 THEN
        INSERT INTO runs VALUES (w.run_id, w.version, w.cursor, w.labels, w.head, w.invoke, w.output)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            INSERT INTO run_labels SELECT unnest(w.labels), w.cursor;
            RETURN 1;
        END IF;
    END IF;

    SELECT version, cursor, labels, head = w.head AS is_repeat INTO stored FROM runs WHERE run_id = w.run_id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 0;
    ELSIF stored.version <> w.expected THEN
        RETURN stored.is_repeat::int;
    END IF;

    UPDATE runs
    SET version = w.version, cursor = w.cursor, labels = w.labels, head = w.head,
        invoke = coalesce(w.invoke, invoke), output = coalesce(w.output, output)
    WHERE run_id = w.run_id;
    IF (stored.cursor, stored.labels) <> (w.cursor, w.labels) THEN
        DELETE FROM run_labels
        WHERE label = ANY (stored.labels) AND cursor = stored.cursor AND (cursor <> w.cursor OR label <> ALL (w.labels));
        INSERT INTO run_labels
        SELECT label, w.cursor FROM unnest(w.labels) AS label
        WHERE stored.cursor <> w.cursor OR label <> ALL (stored.labels);
    END IF;
    RETURN 1;
END $$;

CREATE TYPE delete_run AS (run_id bytea);
CREATE FUNCTION delete_run(w delete_run) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    stored record;
BEGIN
    DELETE FROM runs WHERE run_id = w.run_id RETURNING cursor, labels INTO stored;
    DELETE FROM run_labels WHERE label = ANY (stored.labels) AND cursor = stored.cursor;
    RETURN 0;
END $$;

-- A run's steps, events and tool calls

-- The row that every write to those three locks. A fence is the latest attempt that its store has seen, and is null
-- where that store has nothing of the run. An event's position is one number, `attempt << 32 | seq`.
CREATE TABLE logs (
    run_id bytea PRIMARY KEY,
    steps_fence bigint,
    events_fence bigint,
    executions_fence bigint,
    step_count bigint NOT NULL DEFAULT 0,
    events_end bigint NOT NULL DEFAULT 0,
    unlogged bytea
) WITH (fillfactor = 80);

CREATE TABLE steps (run_id bytea, position bigint, lines bytea NOT NULL, PRIMARY KEY (run_id, position));
CREATE TABLE events (
    run_id bytea, last_position bigint, count bigint NOT NULL, batch bytea NOT NULL, PRIMARY KEY (run_id, last_position)
);
CREATE TABLE event_cursors (run_id bytea, reader bytea, position bigint NOT NULL, PRIMARY KEY (run_id, reader));
CREATE TABLE executions (run_id bytea, key_digest bytea, execution bytea NOT NULL, PRIMARY KEY (run_id, key_digest));

-- Writes to any of the three, all or none. A store takes part if its attempt is not null.
-- `events_follow` is the position that the batch must follow, or null for any. Returns where the log ended before.
CREATE TYPE write_log AS (
    run_id bytea,
    steps_attempt bigint, step_position bigint, step_count bigint, steps bytea, unlogged bytea,
    events_attempt bigint, events_follow bigint, events_end bigint, event_count bigint, events bytea,
    executions_attempt bigint, execution_keys bytea[], executions bytea[]
);
CREATE FUNCTION write_log(w write_log) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    log logs;
    steps_are_new boolean;
    events_are_new boolean;
BEGIN
    LOOP
        SELECT * INTO log FROM logs WHERE run_id = w.run_id FOR UPDATE;
        EXIT WHEN FOUND;
        IF w.step_position > 0 OR w.events_follow IS NOT NULL THEN
            RETURN -2;
        END IF;
        INSERT INTO logs (run_id) VALUES (w.run_id) ON CONFLICT DO NOTHING RETURNING * INTO log;
        EXIT WHEN FOUND;
    END LOOP;

    IF log.steps_fence > w.steps_attempt OR log.events_fence > w.events_attempt
        OR log.executions_fence > w.executions_attempt THEN
        RETURN -1;
    END IF;
    steps_are_new := w.step_position = log.step_count;
    events_are_new := w.events_end > log.events_end;
    IF w.step_position > log.step_count OR (events_are_new AND w.events_follow <> log.events_end) THEN
        RETURN -2;
    END IF;

    IF steps_are_new AND w.step_count > 0 THEN
        INSERT INTO steps VALUES (w.run_id, w.step_position, w.steps);
    END IF;
    IF events_are_new THEN
        INSERT INTO events VALUES (w.run_id, w.events_end, w.event_count, w.events);
    END IF;
    IF cardinality(w.executions) > 0 THEN
        INSERT INTO executions SELECT w.run_id, * FROM unnest(w.execution_keys, w.executions)
        ON CONFLICT (run_id, key_digest) DO UPDATE SET execution = excluded.execution;
    END IF;
    UPDATE logs
    SET steps_fence = coalesce(w.steps_attempt, steps_fence),
        events_fence = coalesce(w.events_attempt, events_fence),
        executions_fence = coalesce(w.executions_attempt, executions_fence),
        step_count = CASE WHEN steps_are_new THEN step_count + w.step_count ELSE step_count END,
        unlogged = CASE WHEN steps_are_new THEN w.unlogged ELSE unlogged END,
        events_end = greatest(events_end, w.events_end)
    WHERE run_id = w.run_id;
    RETURN log.events_end;
END $$;

CREATE TYPE advance_cursor AS (run_id bytea, reader bytea, position bigint);
CREATE FUNCTION advance_cursor(w advance_cursor) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM logs WHERE run_id = w.run_id AND events_fence IS NOT NULL FOR SHARE;
    IF FOUND THEN
        INSERT INTO event_cursors VALUES (w.run_id, w.reader, w.position)
        ON CONFLICT (run_id, reader) DO UPDATE SET position = greatest(event_cursors.position, excluded.position);
    END IF;
    RETURN 0;
END $$;

-- The store's fence becomes `fence`, which is null unless earlier attempts must stay refused.
CREATE TYPE delete_log AS (run_id bytea, kind text, fence bigint);
CREATE FUNCTION delete_log(w delete_log) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    IF w.fence IS NOT NULL THEN
        INSERT INTO logs (run_id) VALUES (w.run_id) ON CONFLICT DO NOTHING;
    END IF;
    CASE w.kind
        WHEN 'snapshot_store' THEN
            UPDATE logs SET steps_fence = w.fence, step_count = 0, unlogged = NULL WHERE run_id = w.run_id;
            DELETE FROM steps WHERE run_id = w.run_id;
        WHEN 'runtime_event_store' THEN
            UPDATE logs SET events_fence = w.fence, events_end = 0 WHERE run_id = w.run_id;
            DELETE FROM events WHERE run_id = w.run_id;
            DELETE FROM event_cursors WHERE run_id = w.run_id;
        WHEN 'execution_store' THEN
            UPDATE logs SET executions_fence = w.fence WHERE run_id = w.run_id;
            DELETE FROM executions WHERE run_id = w.run_id;
    END CASE;
    DELETE FROM logs WHERE run_id = w.run_id AND num_nonnulls(steps_fence, events_fence, executions_fence) = 0;
    RETURN 0;
END $$;

-- Threads

-- A row for each run that has opened the thread. It gets its turn and its place with the run's first `put`.
CREATE TABLE turns (
    thread bytea,
    run bytea,
    fence bigint NOT NULL,
    place bigint,
    turn bytea,
    PRIMARY KEY (thread, run)
);
CREATE INDEX ON turns (thread, place);
CREATE SEQUENCE turn_places;

-- What lists show of each thread, with an index for each filter.
CREATE TABLE threads (thread bytea PRIMARY KEY, cursor bytea NOT NULL, tenant bytea, user_name bytea, entry bytea NOT NULL);
CREATE INDEX ON threads (cursor);
CREATE INDEX ON threads (tenant, cursor) WHERE tenant IS NOT NULL;
CREATE INDEX ON threads (user_name, cursor) WHERE user_name IS NOT NULL;
CREATE INDEX ON threads (tenant, user_name, cursor) WHERE tenant IS NOT NULL AND user_name IS NOT NULL;

-- With no turn, it only fences. The last four fields are the thread's row in `threads`, or null.
CREATE TYPE put_turn AS (
    thread bytea, run bytea, attempt bigint, turn bytea, cursor bytea, tenant bytea, user_name bytea, entry bytea
);
CREATE FUNCTION put_turn(w put_turn) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO turns
    VALUES (w.thread, w.run, w.attempt, CASE WHEN w.turn IS NOT NULL THEN nextval('turn_places') END, w.turn)
    ON CONFLICT (thread, run) DO UPDATE
    SET fence = excluded.fence, place = coalesce(turns.place, excluded.place), turn = coalesce(excluded.turn, turns.turn)
    WHERE turns.fence <= excluded.fence;
    IF NOT FOUND THEN
        RETURN -1;
    END IF;
    IF w.entry IS NOT NULL THEN
        INSERT INTO threads VALUES (w.thread, w.cursor, w.tenant, w.user_name, w.entry)
        ON CONFLICT (thread) DO UPDATE SET cursor = excluded.cursor, entry = excluded.entry
        WHERE threads.cursor < excluded.cursor;
    END IF;
    RETURN 0;
END $$;

-- The rows of the turns that are dropped stay, for their fences.
CREATE TYPE truncate_turns AS (thread bytea, kept bigint);
CREATE FUNCTION truncate_turns(w truncate_turns) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    UPDATE turns SET place = NULL, turn = NULL
    WHERE thread = w.thread
        AND place >= (SELECT place FROM turns WHERE thread = w.thread ORDER BY place OFFSET w.kept LIMIT 1);
    RETURN 0;
END $$;

-- Those runs keep their fences, which are raised first, so that no write of theirs can slip in.
CREATE TYPE delete_thread AS (thread bytea, runs bytea[], attempts bigint[]);
CREATE FUNCTION delete_thread(w delete_thread) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO turns (thread, run, fence) SELECT w.thread, * FROM unnest(w.runs, w.attempts)
    ON CONFLICT (thread, run) DO UPDATE SET fence = excluded.fence, place = NULL, turn = NULL;
    DELETE FROM turns WHERE thread = w.thread AND run <> ALL (w.runs);
    DELETE FROM threads WHERE thread = w.thread;
    RETURN 0;
END $$;

-- Session data and artifacts, which `kind` tells apart

CREATE TABLE files (
    kind text, owner bytea, name_digest bytea, name bytea NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (kind, owner, name_digest)
);
CREATE TABLE file_fences (kind text, owner bytea, run bytea, fence bigint NOT NULL, PRIMARY KEY (kind, owner, run));

-- With no run, nothing is fenced. With no name, it only fences. With no data, it removes the name.
CREATE TYPE put_file AS (owner bytea, kind text, run bytea, attempt bigint, name bytea, data bytea);
CREATE FUNCTION put_file(w put_file) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    IF w.run IS NOT NULL THEN
        INSERT INTO file_fences VALUES (w.kind, w.owner, w.run, w.attempt)
        ON CONFLICT (kind, owner, run) DO UPDATE SET fence = excluded.fence WHERE file_fences.fence <= excluded.fence;
        IF NOT FOUND THEN
            RETURN -1;
        END IF;
    END IF;
    IF w.data IS NOT NULL THEN
        INSERT INTO files VALUES (w.kind, w.owner, sha256(w.name), w.name, w.data)
        ON CONFLICT (kind, owner, name_digest) DO UPDATE SET data = excluded.data;
    ELSIF w.name IS NOT NULL THEN
        DELETE FROM files WHERE kind = w.kind AND owner = w.owner AND name_digest = sha256(w.name);
    END IF;
    RETURN 0;
END $$;

CREATE TYPE delete_files AS (owner bytea, kind text, runs bytea[], attempts bigint[]);
CREATE FUNCTION delete_files(w delete_files) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO file_fences SELECT w.kind, w.owner, * FROM unnest(w.runs, w.attempts)
    ON CONFLICT (kind, owner, run) DO UPDATE SET fence = excluded.fence;
    DELETE FROM file_fences WHERE kind = w.kind AND owner = w.owner AND run <> ALL (w.runs);
    DELETE FROM files WHERE kind = w.kind AND owner = w.owner;
    RETURN 0;
END $$;

-- The sources of passages. The passages need pgvector, and so have migrations of their own.

CREATE TABLE sources (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model_digest bytea NOT NULL,
    source_digest bytea NOT NULL,
    model bytea NOT NULL,
    source bytea NOT NULL,
    digest bytea NOT NULL,
    UNIQUE (model_digest, source_digest)
);
