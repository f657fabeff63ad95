package raftnode

// A checkpoint is serialized as one stream, for a follower or a backup:
//
//	"sluice checkpoint\n"
//	the length of the next part, as 4 bytes
//	a manifest in JSON, then its CRC-32C
//	the bytes of each file, in the manifest's order
//
// The manifest has each file's CRC-32C from when the checkpoint was taken, so the sender detects later
// corruption and does not propagate it. The state machine's own checksums detect earlier corruption.

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/atomicfile"
)

const (
	checkpointMagic  = "sluice checkpoint\n"
	maxManifestBytes = 16 << 20
	copyBufferBytes  = 256 << 10
)

type manifest struct {
	Format       int            `json:"format"`
	AppliedIndex uint64         `json:"applied"`
	Term         uint64         `json:"term"` // an upper bound on the terms of the checkpoint's entries
	Files        []manifestFile `json:"files"`
}

type manifestFile struct {
	Name      string `json:"name"`
	SizeBytes int64  `json:"bytes"`
	Checksum  uint32 `json:"crc32c"`
}

// checkpoint is a directory that StateMachine.Checkpoint created, with the manifest of its expected
// contents.
type checkpoint struct {
	dir string
	manifest
}

// scanFiles lists, checksums and verifies the files in c.dir. A hard link to a file of previous reuses its
// checksum, so the cost is proportional to the new files.
func (c *checkpoint) scanFiles(previous checkpoint, verifier fileVerifier) error {
	previousFiles := make(map[string]manifestFile, len(previous.Files))
	for _, file := range previous.Files {
		previousFiles[file.Name] = file
	}
	dirEntries, err := os.ReadDir(c.dir)
	if err != nil {
		return err
	}
	buffer := make([]byte, copyBufferBytes)
	for _, name := range dirEntries {
		path := filepath.Join(c.dir, name.Name())
		file, ok := previousFiles[name.Name()]
		if !ok || !isSameFile(path, filepath.Join(previous.dir, file.Name)) {
			f, err := os.Open(path)
			if err != nil {
				return err
			}
			file, err = copyFile(io.Discard, f, name.Name(), buffer)
			if err = errors.Join(err, f.Close()); err != nil {
				return err
			}
			// Verify after computing the checksum, so that the checksum never covers corrupt bytes.
			if err := verifier.checkLocalFile(path); err != nil {
				return err
			}
		}
		c.Files = append(c.Files, file)
	}
	return nil
}

// fileVerifier is StateMachine.VerifyFile.
type fileVerifier func(path string) error

func (verifier fileVerifier) checkLocalFile(path string) error {
	err := verifier(path)
	if err == nil || isIOError(err) {
		return err
	}
	return newCorruptFileError(path, err.Error())
}

// checkReceivedFiles verifies a checkpoint that was read from a stream. The manifest's checksums are
// insufficient: commit 8c54828 computed them without verifying the files.
func (verifier fileVerifier) checkReceivedFiles(c checkpoint) error {
	for _, file := range c.Files {
		if err := verifier(filepath.Join(c.dir, file.Name)); isIOError(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w: checkpoint file %s was already corrupt on the source node: %w", ErrCorrupt, file.Name, err)
		}
	}
	return nil
}

func isIOError(err error) bool {
	_, ok := errors.AsType[*fs.PathError](err)
	return ok
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// copyFile copies r to w, and returns the size and checksum of the copied bytes.
func copyFile(w io.Writer, r io.Reader, name string, buffer []byte) (manifestFile, error) {
	checksum := crc32.New(crc32cTable)
	n, err := io.CopyBuffer(io.MultiWriter(checksum, w), struct{ io.Reader }{r}, buffer) // a WriterTo would ignore the buffer
	return manifestFile{Name: name, SizeBytes: n, Checksum: checksum.Sum32()}, err
}

func (m manifest) encodeHeader() []byte {
	text, _ := json.Marshal(m) // these field types cannot fail
	checksummed := appendChecksum(text)
	return append(binary.BigEndian.AppendUint32([]byte(checkpointMagic), uint32(len(checksummed))), checksummed...)
}

func (m manifest) countStreamBytes() int64 {
	totalBytes := int64(len(m.encodeHeader()))
	for _, file := range m.Files {
		totalBytes += file.SizeBytes
	}
	return totalBytes
}

// writeTo streams the checkpoint to w. If a file is corrupt or missing, the error matches ErrCorrupt and
// every reader rejects the stream.
func (c checkpoint) writeTo(w io.Writer, verifier fileVerifier) error {
	if _, err := w.Write(c.encodeHeader()); err != nil {
		return err
	}
	buffer := make([]byte, copyBufferBytes)
	for _, expected := range c.Files {
		path := filepath.Join(c.dir, expected.Name)
		f, err := os.Open(path)
		if errors.Is(err, os.ErrNotExist) {
			return newCorruptFileError(path, "the file is missing")
		} else if err != nil {
			return err
		}
		// The checksum may be inherited from a snapshot that was never verified.
		var actual manifestFile
		if err = verifier.checkLocalFile(path); err == nil {
			actual, err = copyFile(w, io.LimitReader(f, expected.SizeBytes), expected.Name, buffer)
		}
		if err = errors.Join(err, f.Close()); err != nil {
			return err
		}
		if actual != expected {
			return newCorruptFileError(path, "checksum mismatch")
		}
	}
	return nil
}

// readCheckpoint verifies the whole stream in r. Unless dir is "", it creates dir and saves the files there
// durably.
func readCheckpoint(r io.Reader, dir string) (checkpoint, error) {
	m, err := readManifest(r)
	if err == nil && dir != "" {
		err = os.Mkdir(dir, 0o700)
	}
	if err != nil {
		return checkpoint{}, err
	}
	buffer := make([]byte, copyBufferBytes)
	for _, expected := range m.Files {
		actual, err := saveFile(dir, io.LimitReader(r, expected.SizeBytes), expected.Name, buffer)
		switch {
		case err != nil:
			return checkpoint{}, err
		case actual.SizeBytes < expected.SizeBytes:
			return checkpoint{}, fmt.Errorf("%w: the stream is truncated in file %s", ErrCorrupt, expected.Name)
		case actual != expected:
			return checkpoint{}, fmt.Errorf("%w: checksum mismatch in file %s", ErrCorrupt, expected.Name)
		}
	}
	if n, _ := io.ReadFull(r, buffer[:1]); n > 0 {
		return checkpoint{}, fmt.Errorf("%w: the stream has trailing bytes", ErrCorrupt)
	}
	if dir != "" {
		err = atomicfile.SyncDir(dir)
	}
	return checkpoint{dir, m}, err
}

func saveFile(dir string, r io.Reader, name string, buffer []byte) (manifestFile, error) {
	if dir == "" {
		return copyFile(io.Discard, r, name, buffer)
	}
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return manifestFile{}, err
	}
	file, err := copyFile(f, r, name, buffer)
	return file, errors.Join(err, f.Sync(), f.Close())
}

func readManifest(r io.Reader) (m manifest, err error) {
	prefix, err := io.ReadAll(io.LimitReader(r, int64(len(checkpointMagic))+4))
	if err != nil {
		return m, err
	}
	length, ok := bytes.CutPrefix(prefix, []byte(checkpointMagic))
	if !ok || len(length) != 4 {
		return m, fmt.Errorf("%w: the stream has no Sluice backup header", ErrCorrupt)
	}
	checksummed, err := io.ReadAll(io.LimitReader(r, int64(min(binary.BigEndian.Uint32(length), maxManifestBytes))))
	if err != nil {
		return m, err
	}
	if text, ok := verifyChecksum(checksummed); !ok || json.Unmarshal(text, &m) != nil {
		return m, fmt.Errorf("%w: the manifest is truncated or has a checksum mismatch", ErrCorrupt)
	}
	if m.Format > formatVersion {
		return m, newFormatError("the checkpoint", m.Format)
	}
	for _, file := range m.Files {
		if !filepath.IsLocal(file.Name) || filepath.Base(file.Name) != file.Name {
			return m, fmt.Errorf("%w: invalid file name %q in the manifest", ErrCorrupt, file.Name)
		}
	}
	return m, nil
}
