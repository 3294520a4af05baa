-- Usage, budgets and traffic

-- A key has a row for each connection that has added to it, so that replicas never wait for each other's rows.
-- An empty name stands for none, and so does revision -1.
CREATE TABLE usage (
    day text, tenant bytea, end_user bytea, component bytea, revision bigint, model bytea, writer int,
    runs bigint NOT NULL,
    model_runs bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost_usd float8 NOT NULL,
    details bytea GENERATED ALWAYS AS (sha256(sha256(end_user) || sha256(component) || model)) STORED,
    PRIMARY KEY (day, tenant, details, revision, writer)
) WITH (fillfactor = 70);

CREATE TYPE usage_entry AS (
    day text, tenant bytea, end_user bytea, component bytea, revision bigint, model bytea,
    runs bigint, model_runs bigint, input_tokens bigint, output_tokens bigint, cost_usd float8
);

CREATE FUNCTION add_usage(entries usage_entry[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    e usage_entry;
BEGIN
    FOREACH e IN ARRAY entries LOOP
        INSERT INTO usage VALUES (
            e.day, e.tenant, e.end_user, e.component, e.revision, e.model, pg_backend_pid(),
            e.runs, e.model_runs, e.input_tokens, e.output_tokens, e.cost_usd
        )
        ON CONFLICT (day, tenant, details, revision, writer) DO UPDATE
        SET runs = usage.runs + excluded.runs,
            model_runs = usage.model_runs + excluded.model_runs,
            input_tokens = usage.input_tokens + excluded.input_tokens,
            output_tokens = usage.output_tokens + excluded.output_tokens,
            cost_usd = usage.cost_usd + excluded.cost_usd;
    END LOOP;
END $$;

-- A swap that adds usage, and may log a sample of traffic. A repeat finds the version changed, and adds nothing.
CREATE TYPE swap_run_with_usage AS (run_id bytea, swap swap_run, entries usage_entry[], sample bytea);
CREATE FUNCTION swap_run_with_usage(w swap_run_with_usage) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM runs WHERE run_id = w.run_id AND version = (w.swap).expected FOR UPDATE;
    IF FOUND THEN
        PERFORM add_usage(w.entries);
        INSERT INTO traffic_log (sample) SELECT w.sample WHERE w.sample IS NOT NULL;
    END IF;
    RETURN swap_run(w.swap);
END $$;

CREATE TYPE put_usage AS (day text, entries usage_entry[]);
CREATE FUNCTION put_usage(w put_usage) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM usage WHERE day = w.day;
    PERFORM add_usage(w.entries);
    RETURN 0;
END $$;

-- With no user, it is for all of the tenant's.
CREATE TYPE anonymize_usage AS (day text, tenant bytea, end_user bytea);
CREATE FUNCTION anonymize_usage(w anonymize_usage) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
    entries usage_entry[];
BEGIN
    WITH named AS (
        DELETE FROM usage
        WHERE day = w.day AND tenant = w.tenant AND end_user <> '' AND end_user = coalesce(w.end_user, end_user)
        RETURNING *
    )
    SELECT ARRAY(
        SELECT ROW(day, tenant, '', component, revision, model, sum(runs), sum(model_runs),
            sum(input_tokens), sum(output_tokens), sum(cost_usd))::usage_entry
        FROM named GROUP BY day, tenant, component, revision, model
    ) INTO entries;
    PERFORM add_usage(entries);
    RETURN 0;
END $$;

CREATE TABLE balances (
    tenant bytea, account text,
    period text COLLATE "C" NOT NULL, total float8 NOT NULL, held float8 NOT NULL, last_held float8 NOT NULL,
    PRIMARY KEY (tenant, account)
) WITH (fillfactor = 50);

-- Those that are not settled.
CREATE TABLE holds (id text PRIMARY KEY);

CREATE TYPE reservation AS (account text, period text COLLATE "C", max_total float8, amount float8);

-- Whoever changes a tenant's balances calls this first, and changes no other tenant's in that transaction.
CREATE FUNCTION lock_balances(tenant bytea) RETURNS void
LANGUAGE sql AS $$ SELECT pg_advisory_xact_lock(hashtextextended(encode(tenant, 'hex'), 0)) $$;

CREATE TYPE reserve AS (tenant bytea, hold_id text, reservations reservation[], now float8);
CREATE FUNCTION reserve(w reserve) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    PERFORM lock_balances(w.tenant);
    IF EXISTS (SELECT FROM holds WHERE id = w.hold_id) THEN
        RETURN 1;
    END IF;
    IF EXISTS (
        SELECT FROM unnest(w.reservations) AS r
        WHERE r.max_total < coalesce(
            (SELECT total FROM balances WHERE tenant = w.tenant AND account = r.account AND period >= r.period), 0
        )
    ) THEN
        RETURN 0;
    END IF;
    INSERT INTO balances AS b
    SELECT w.tenant, r.account, r.period, r.amount, r.amount, w.now FROM unnest(w.reservations) AS r
    ON CONFLICT (tenant, account) DO UPDATE
    SET period = greatest(b.period, excluded.period),
        total = excluded.total + CASE WHEN b.period < excluded.period THEN 0 ELSE b.total END,
        held = excluded.held + CASE WHEN b.period < excluded.period THEN 0 ELSE b.held END,
        last_held = excluded.last_held;
    INSERT INTO holds VALUES (w.hold_id);
    RETURN 1;
END $$;

CREATE TYPE settle AS (tenant bytea, hold_id text, reservations reservation[], used float8[]);
CREATE FUNCTION settle(w settle) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    PERFORM lock_balances(w.tenant);
    DELETE FROM holds WHERE id = w.hold_id;
    IF FOUND THEN
        UPDATE balances AS b SET total = b.total - r.amount + w.used[r.ordinality], held = b.held - r.amount
        FROM unnest(w.reservations) WITH ORDINALITY AS r
        WHERE b.tenant = w.tenant AND b.account = r.account AND b.period = r.period;
    END IF;
    RETURN 0;
END $$;

CREATE TYPE balance AS (account text, period text, total float8, held float8, last_held float8);
CREATE TYPE put_balances AS (tenant bytea, balances balance[]);
CREATE FUNCTION put_balances(w put_balances) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    PERFORM lock_balances(w.tenant);
    DELETE FROM balances WHERE tenant = w.tenant;
    INSERT INTO balances SELECT w.tenant, * FROM unnest(w.balances);
    RETURN 0;
END $$;

-- Traffic

-- A sample for each run that has ended and is not counted yet.
CREATE TABLE traffic_log (id bigserial PRIMARY KEY, sample bytea NOT NULL);

-- An empty tenant stands for all runs.
CREATE TABLE traffic (
    range text, start bigint, tenant bytea, component bytea,
    counts jsonb NOT NULL,
    PRIMARY KEY (range, start, tenant, component)
) WITH (fillfactor = 70);

CREATE TABLE traffic_rankings (
    range text, start bigint, ranking text, tenant bytea,
    count float8 NOT NULL,
    PRIMARY KEY (range, start, ranking, tenant)
);
CREATE INDEX ON traffic_rankings (range, start, ranking, count);

CREATE TABLE traffic_buckets (range text, start bigint, expires bigint NOT NULL, PRIMARY KEY (range, start));

CREATE TYPE drop_traffic AS (range text, start bigint);
CREATE FUNCTION drop_traffic(w drop_traffic) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM traffic WHERE range = w.range AND start = w.start;
    DELETE FROM traffic_rankings WHERE range = w.range AND start = w.start;
    DELETE FROM traffic_buckets WHERE range = w.range AND start = w.start;
    RETURN 0;
END $$;

CREATE TYPE traffic_entry AS (range text, start bigint, expires bigint, tenant bytea, component bytea, counts text);

-- Replaces samples by the entries that they were folded into. Returns 0 if another replica has folded any of them.
CREATE TYPE add_traffic AS (sample_ids bigint[], entries traffic_entry[], rankings text[], now bigint);
CREATE FUNCTION add_traffic(w add_traffic) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('traffic'::regclass::bigint);
    IF (SELECT count(*) FROM traffic_log WHERE id = ANY (w.sample_ids)) < cardinality(w.sample_ids) THEN
        RETURN 0;
    END IF;
    DELETE FROM traffic_log WHERE id = ANY (w.sample_ids);

    INSERT INTO traffic_buckets SELECT DISTINCT range, start, expires FROM unnest(w.entries) ON CONFLICT DO NOTHING;

    INSERT INTO traffic SELECT range, start, tenant, component, counts::jsonb FROM unnest(w.entries)
    ON CONFLICT (range, start, tenant, component) DO UPDATE SET counts = traffic.counts || (
        SELECT jsonb_object_agg(key, value::numeric + coalesce((traffic.counts -> key)::numeric, 0))
        FROM jsonb_each(excluded.counts)
    );

    INSERT INTO traffic_rankings
    SELECT range, start, key, tenant, sum(value::float8) FROM unnest(w.entries), jsonb_each(counts::jsonb)
    WHERE tenant <> '' AND key = ANY (w.rankings) GROUP BY range, start, key, tenant
    ON CONFLICT (range, start, ranking, tenant) DO UPDATE SET count = traffic_rankings.count + excluded.count;

    PERFORM drop_traffic((range, start)) FROM traffic_buckets WHERE expires <= w.now;
    RETURN 1;
END $$;
