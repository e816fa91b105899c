//go:build !linux

package main

func spareWakeups() {}
