// Package work burns CPU as a JSON API does.
package work

import "encoding/json"

// A request of size 1 takes this many rounds.
const rounds = 150

type item struct {
	ID    int
	Name  string
	Price float64
}

// Do encodes and decodes a list of items, for a time in proportion to size.
func Do(size float64) error {
	items := make([]item, 50)
	for id := range items {
		items[id] = item{id, "item", float64(id) * 1.5}
	}
	for range int(size * rounds) {
		text, err := json.Marshal(items)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(text, &items); err != nil {
			return err
		}
	}
	return nil
}
