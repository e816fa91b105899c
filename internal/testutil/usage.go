package testutil

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// stat returns the numbers in a process's line, counted from its state, or zeros if it has ended.
func stat(pid int) (fields [13]int) {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	for i, field := range strings.Fields(string(line[strings.LastIndexByte(string(line), ')')+1:])) {
		if i < len(fields) {
			fields[i], _ = strconv.Atoi(field)
		}
	}
	return fields
}

// Family returns the ids of the process and of its children.
func (p *Process) Family() []int {
	family := []int{p.PID()}
	directories, _ := filepath.Glob("/proc/[0-9]*")
	for _, directory := range directories {
		if pid, _ := strconv.Atoi(filepath.Base(directory)); stat(pid)[1] == p.PID() {
			family = append(family, pid)
		}
	}
	return family
}

// CPU returns the family's user and system time so far.
func (p *Process) CPU() (total time.Duration) {
	const tick = 10 * time.Millisecond
	for _, pid := range p.Family() {
		fields := stat(pid)
		total += time.Duration(fields[11]+fields[12]) * tick
	}
	return total
}

// Memory returns the family's resident memory in MB (10^6 bytes): now, and at its peak. Shared pages count for each.
func (p *Process) Memory() (now, peak float64) {
	for _, pid := range p.Family() {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		read := func(label string) (kib float64) {
			_, rest, _ := strings.Cut(string(status), label)
			_, _ = fmt.Sscan(rest, &kib) // zero for a process that has ended
			return kib * 1024 / 1e6
		}
		now, peak = now+read("VmRSS:"), peak+read("VmHWM:")
	}
	return now, peak
}
