// Package models fetches detectors' weights from their makers.
package models

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Origin is where the makers publish.
const Origin = "https://raw.githubusercontent.com"

const mostBytes = 16 << 20

// File is one published file, at a fixed commit.
type File struct{ Path, SHA256, Licence string }

const fastestDet = "dog-qiuqiu/FastestDet/50473cd155cb088aa4a99e64ff6a4b3c24fa07e1/"

// The files.
var (
	YuNet = File{
		"ShiqiYu/libfacedetection.train/0047ac24afb1a50a0c6105001c89d1b5b805dbf1/onnx/yunet_n_dynamic.onnx",
		"104ee26c71d5c270ce79a6b3dced91c91013260d29a6bf18f9296c5b8c4c2b12", "Apache-2.0",
	}
	FastestDet = File{fastestDet + "example/onnx-runtime/FastestDet.onnx", "31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880", "BSD-3-Clause"}
	COCONames  = File{fastestDet + "configs/coco.names", "634a1132eb33f8091d60f2c346ababe8b905ae08387037aed883953b7329af84", "BSD-3-Clause"}

	All = []File{YuNet, FastestDet, COCONames}
)

// DefaultDir returns the directory of models for a user who names none.
func DefaultDir() string {
	cache, _ := os.UserCacheDir() // with no home, it is below the working directory
	return filepath.Join(cache, "troupe", "models")
}

// Name returns the file's name in a directory of models.
func (f File) Name() string { return path.Base(f.Path) }

// In returns the file's path in a directory, if it is there and intact.
func (f File) In(dir string) (string, error) {
	file := filepath.Join(dir, f.Name())
	data, err := os.ReadFile(file)
	if err == nil {
		err = f.check(file, data)
	}
	if err != nil {
		return "", fmt.Errorf("%w. Run `troupe models pull`, or name the directory that has it with --models", err)
	}
	return file, nil
}

func (f File) check(source string, data []byte) error {
	if sum := fmt.Sprintf("%x", sha256.Sum256(data)); sum != f.SHA256 {
		return fmt.Errorf("%s has the SHA-256 %s, not %s", source, sum, f.SHA256)
	}
	return nil
}

// Pull puts the file in a directory whole, or not at all.
func (f File) Pull(ctx context.Context, origin, dir string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(origin, "/")+"/"+f.Path, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", request.URL.Redacted(), response.Status)
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, mostBytes))
	if err != nil {
		return err
	}
	file := filepath.Join(dir, f.Name())
	if err := errors.Join(f.check(request.URL.Redacted(), data), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	if err := os.WriteFile(file+".partial", data, 0o644); err != nil {
		return err
	}
	return os.Rename(file+".partial", file)
}
