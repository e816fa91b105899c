// Package ocr reads text in pictures, on workers of this node or through another service, behind the node's admission.
package ocr

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"runtime"
	"slices"
	"time"

	"troupe/actors/limits"
	"troupe/actors/tree"
	"troupe/actors/worker"
	"troupe/codecs/picture"
	"troupe/codecs/settings"
	"troupe/codecs/wire"
	"troupe/engine/admission"
)

// Profile is a kind of request.
type Profile struct {
	Name      string        `json:"name"`
	Cost      float64       `json:"cost"`
	Languages string        `json:"languages"`
	Layout    int32         `json:"-"`
	Timeout   time.Duration `json:"-"`
	// Forward is the address of a service that does the work, and takes so many requests at once.
	Forward     string      `json:"-"`
	Headers     http.Header `json:"-"`
	Concurrency int         `json:"-"`
}

// Layouts has Tesseract's number for each way of looking at a page.
var Layouts = map[string]int32{"auto": 3, "column": 4, "block": 6, "line": 7, "word": 8, "sparse": 11}

// Settings is the configuration's section.
type Settings struct {
	Workers  int
	Profiles []Profile
}

// Service is a node's OCR.
type Service struct {
	Settings
	gate   *limits.AdmissionController
	queues map[string]*admission.Queue // by profile; those on this node's workers share one
	pool   *pool                       // nil if all are forwarded
}

// Start spawns /node/ocr, if any profile needs workers.
func Start(root *tree.Ref, settings Settings, gate *limits.AdmissionController, refuse func(error)) (s *Service, err error) {
	s = &Service{Settings: settings, gate: gate, queues: map[string]*admission.Queue{}}
	p := &pool{size: cmp.Or(s.Workers, runtime.GOMAXPROCS(0)), jobs: make(chan *job), refuse: refuse}
	local := admission.NewQueue(p.size)
	for _, profile := range s.Profiles {
		if s.queues[profile.Name] = local; profile.Forward != "" {
			s.queues[profile.Name] = admission.NewQueue(profile.Concurrency)
		} else if !slices.Contains(p.languages, profile.Languages) {
			p.languages = append(p.languages, profile.Languages)
		}
	}
	if p.languages == nil {
		return s, nil
	} else if p.program, err = worker.Find("ocr"); err != nil {
		return nil, err
	}
	s.pool = p
	_, err = root.Spawn(tree.Spec{Name: "ocr", Kind: "pool", New: func() tree.Actor { return staff{pool: p} }})
	return s, err
}

// Ready returns an error until a worker has started. Without OCR, the service is nil and always ready.
func (s *Service) Ready() error {
	if s != nil && s.pool != nil && !s.pool.proven.Load() {
		return errors.New("no OCR worker is running yet")
	}
	return nil
}

// Profile returns the one with this name, or with no name, the first.
func (s *Service) Profile(name string) (*Profile, error) {
	var names []string
	for i, p := range s.Profiles {
		if names = append(names, p.Name); name == p.Name || name == "" {
			return &s.Profiles[i], nil
		}
	}
	return nil, wire.Errorf(wire.BadRequest, "there is no profile named %.100q; %s", name, settings.Suggest(name, names))
}

// States returns each profile's queue.
func (s *Service) States() map[string]admission.QueueState {
	states := map[string]admission.QueueState{}
	for name, q := range s.queues {
		states[name] = q.State(s.gate.Limits(), s.gate.Pressure(), time.Now())
	}
	return states
}

// Result is an answer.
type Result struct {
	Text  string `json:"text"`
	Words []Word `json:"words"`
	// Degraded means that it was read more cheaply, and may have more mistakes.
	Degraded bool `json:"degraded"`
	// Mode is the service's as this request left it.
	Mode   string `json:"mode"`
	WaitMS int64  `json:"wait_ms"`
}

// Word has its box as left, top, right and bottom, in the pixels of the picture as it is displayed.
type Word struct {
	Text       string  `json:"text"`
	Confidence float32 `json:"confidence"`
	Box        []int32 `json:"box"`
}

// Read calls upload only once the request is admitted. The time-out counts from the end of the upload.
func (s *Service) Read(ctx context.Context, p *Profile, r admission.Request, timeout time.Duration, upload func() ([]byte, error)) (result Result, err error) {
	q, now := s.queues[p.Name], time.Now()
	var ticket *admission.Ticket
	r.Cost = p.Cost
	refusal := s.gate.Limiter(admission.OCR).TakeIf(r, now, func() (refusal *admission.Refusal) {
		ticket, refusal = q.Admit(r, p.Name, timeout, s.gate.Limits(), s.gate.Pressure(), now)
		return refusal
	})
	if refusal != nil {
		return result, refusal
	}
	outcome := admission.Neutral
	defer func() { q.End(ticket, outcome, time.Now()) }()
	job := &picture.Job{Languages: []string{p.Languages}, Layout: p.Layout}
	if job.Picture, err = upload(); err == nil {
		job.Orientation, err = picture.Check(job.Picture)
	}
	if err != nil {
		return result, err
	}
	now = time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, wire.Errorf(wire.TimedOut, "the picture was not read within %v", timeout))
	defer cancel()
	if refusal := q.Join(ticket, now); refusal != nil {
		return result, s.gate.Limiter(admission.OCR).Refuse(refusal)
	}
	select {
	case <-ticket.Turn:
	case <-ctx.Done():
		return result, context.Cause(ctx)
	}
	job.Cheap = ticket.Cheap && p.Forward == ""
	waited := time.Since(now)
	if p.Forward != "" {
		result, err = forward(ctx, p, job.Picture)
	} else {
		result, err = s.pool.read(ctx, job)
	}
	if outcome = judge(ctx, p, timeout, err); ctx.Err() != nil && err != nil {
		err = context.Cause(ctx)
	}
	result.Degraded, result.WaitMS, result.Mode = result.Degraded || job.Cheap, waited.Milliseconds(), q.State(s.gate.Limits(), s.gate.Pressure(), time.Now()).Mode
	return result, err
}

// judge holds nothing against the service that a caller can bring about: a bad picture, a hang-up, a short time-out,
// or on this node's workers, a picture so hard that it takes too long.
func judge(ctx context.Context, p *Profile, timeout time.Duration, err error) admission.Outcome {
	if err == nil {
		return admission.Succeeded
	}
	if code := wire.AsAPIError(err).Code; code == wire.BadRequest || code == wire.TooLarge || errors.Is(ctx.Err(), context.Canceled) ||
		(ctx.Err() != nil && (p.Forward == "" || timeout < p.Timeout)) {
		return admission.Neutral
	}
	return admission.Failed
}
