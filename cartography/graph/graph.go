// Package graph reads Cartography's graph from Neo4j, through the official driver.
package graph

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strings"
	"time"

	"github.com/neo4j/neo4j-go-driver/v5/neo4j"
	"github.com/neo4j/neo4j-go-driver/v5/neo4j/config"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/sandbox"
)

const maxBatch = 1000

// Options configure a [Client]. A nil *Options means the default database, and no authentication.
type Options struct {
	// User should be one who can only read: a read transaction stops writes, but not a procedure that calls out.
	User     string
	Password sandbox.Secret
	Database string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// Client is a [cartography.Graph]. It is safe for concurrent use.
type Client struct {
	driver   neo4j.DriverWithContext
	database string
}

// New returns a client for an address such as neo4j+s://host. It connects on first use, and must be closed.
func New(uri string, opts *Options) (*Client, error) {
	opts = cmp.Or(opts, &Options{})
	if u, err := url.Parse(uri); err != nil || u.Host == "" || u.User != nil {
		return nil, errors.New("the address must be such as bolt://host:7687, with no user or password in it")
	}
	auth := neo4j.NoAuth()
	if opts.User != "" || !opts.Password.IsZero() {
		auth = neo4j.BasicAuth(cmp.Or(opts.User, "neo4j"), opts.Password.Reveal(), "")
	}
	driver, err := neo4j.NewDriverWithContext(uri, auth, func(c *config.Config) {
		c.TlsConfig, c.TelemetryDisabled = trust.Transport(opts.CA).TLSClientConfig, true
		// A firewall may have dropped a connection that sat idle between polls.
		c.ConnectionLivenessCheckTimeout = time.Minute
	})
	if err != nil {
		return nil, err
	}
	return &Client{driver, opts.Database}, nil
}

// Close ends its connections.
func (c *Client) Close(ctx context.Context) error { return c.driver.Close(ctx) }

// Query implements [cartography.Graph]. The server is given the deadline of ctx.
func (c *Client) Query(ctx context.Context, q cartography.Query) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		if err := c.query(ctx, q, func(row json.RawMessage) bool { return yield(row, nil) }); isOurFault(err) {
			yield(nil, fmt.Errorf("%w: %w", cartography.ErrRefused, err))
		} else if err != nil {
			yield(nil, err)
		}
	}
}

func isOurFault(err error) bool {
	answer, ok := errors.AsType[*neo4j.Neo4jError](err)
	return ok && strings.HasPrefix(answer.Code, "Neo.ClientError.Statement.")
}

func (c *Client) query(ctx context.Context, q cartography.Query, take func(json.RawMessage) bool) (err error) {
	params := map[string]any{}
	for name, raw := range q.Params {
		if params[name], err = fromJSON(raw); err != nil {
			return fmt.Errorf("the parameter %s: %w", name, err)
		}
	}
	session := c.driver.NewSession(ctx, neo4j.SessionConfig{AccessMode: neo4j.AccessModeRead, DatabaseName: c.database, FetchSize: min(cmp.Or(q.Expect, maxBatch), maxBatch)})
	// This rolls back, and drops the rows that were not taken.
	defer func() { _ = session.Close(ctx) }()
	tx, err := session.BeginTransaction(ctx, func(config *neo4j.TransactionConfig) {
		if deadline, bounded := ctx.Deadline(); bounded {
			config.Timeout = max(time.Until(deadline), time.Second)
		}
	})
	if err != nil {
		return err
	}
	result, err := tx.Run(ctx, q.Cypher, params)
	if err != nil {
		return err
	}
	for result.Next(ctx) {
		row, err := json.Marshal(plain(result.Record().AsMap()))
		if err != nil || !take(row) {
			return err
		}
	}
	return result.Err()
}
