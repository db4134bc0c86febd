package osv

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

const maxRecord = 32 << 20

// Database is records on disk. It is safe for concurrent use.
type Database struct {
	// files has where the records are, by ecosystem and package.
	files    map[string]map[string][]file
	archives []*zip.ReadCloser
}

type file struct {
	in   fs.FS
	name string
}

// Open indexes a zip of records, such as OSV's all.zip, or a directory that holds records or such zips. The caller must close it.
func Open(ctx context.Context, name string) (*Database, error) {
	db := &Database{files: map[string]map[string][]file{}}
	info, err := os.Stat(name)
	if err == nil && info.IsDir() {
		err = db.index(ctx, os.DirFS(name), name)
	} else if err == nil {
		err = db.indexZip(ctx, name)
	}
	if err == nil && len(db.files) == 0 {
		err = fmt.Errorf("%s holds no record in OSV's schema", name)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func (db *Database) indexZip(ctx context.Context, name string) error {
	archive, err := zip.OpenReader(name)
	if err != nil {
		return fmt.Errorf("%s is neither a directory nor a zip: %w", name, err)
	}
	db.archives = append(db.archives, archive)
	return db.index(ctx, archive, "")
}

// index also reads the zips that it meets, if it is given their directory.
func (db *Database) index(ctx context.Context, files fs.FS, dir string) error {
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch isHidden := name != "." && path.Base(name)[0] == '.'; {
		case err != nil || ctx.Err() != nil:
			return errors.Join(err, ctx.Err())
		case entry.IsDir() && isHidden:
			return fs.SkipDir
		case path.Ext(name) == ".zip" && dir != "":
			return db.indexZip(ctx, filepath.Join(dir, name))
		case entry.IsDir() || isHidden || path.Ext(name) != ".json":
			return nil
		}
		f := file{files, name}
		record, err := f.read()
		for _, about := range gjson.GetBytes(record, "affected.#.package").Array() {
			ecosystem, pkg := findings.Spell(about.Get("ecosystem").Str, about.Get("name").Str)
			if db.files[ecosystem] == nil {
				db.files[ecosystem] = map[string][]file{}
			}
			if known := db.files[ecosystem][pkg]; len(known) == 0 || known[len(known)-1] != f {
				db.files[ecosystem][pkg] = append(known, f)
			}
		}
		return err
	})
}

func (f file) read() (json.RawMessage, error) {
	content, err := f.in.Open(f.name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	record, err := plaintext.Read(content, maxRecord)
	if err == nil && !json.Valid(record) {
		err = errors.New("it is not valid JSON")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.name, err)
	}
	return record, nil
}

// Find implements [remediation.Advisories]. An ecosystem that it has no record of is reported as left out.
func (db *Database) Find(_ context.Context, packages []ecosystem.Package) (findings.Report, error) {
	var unknown []findings.LeftOut
	found, err := report(packages, func(p ecosystem.Package) (records []json.RawMessage, _ error) {
		if gap := (findings.LeftOut{Package: p.File, Reason: "the database has no record at all for " + p.Ecosystem}); db.files[p.Ecosystem] == nil && !slices.Contains(unknown, gap) {
			unknown = append(unknown, gap)
		}
		_, name := findings.Spell(p.Ecosystem, p.Name)
		for _, f := range db.files[p.Ecosystem][name] {
			record, err := f.read()
			if records = append(records, record); err != nil {
				return nil, err
			}
		}
		return records, nil
	})
	found.LeftOut = append(found.LeftOut, unknown...)
	return found, err
}

// Close closes its zips.
func (db *Database) Close() (err error) {
	for _, archive := range db.archives {
		err = errors.Join(err, archive.Close())
	}
	return err
}
