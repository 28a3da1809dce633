package config

func (ld *loader) warn() {}
