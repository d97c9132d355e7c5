// Writes numbered keys through go-redis for ever, and prints each number once it reads back.
//
// Usage: failover sentinel|cluster PORT...
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

func connect(mode string, ports []string) redis.Cmdable {
	var addresses []string
	for _, port := range ports {
		addresses = append(addresses, "127.0.0.1:"+port)
	}
	if mode == "cluster" {
		return redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: addresses, ClusterStateReloadInterval: time.Second,
		})
	}
	return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: addresses})
}

func store(client redis.Cmdable, number int) error {
	ctx, key := context.Background(), fmt.Sprint("go-redis:", number)
	if err := client.Set(ctx, key, number, 0).Err(); err != nil {
		return err
	}
	value, err := client.Get(ctx, key).Int()
	if err == nil && value != number {
		return fmt.Errorf("%s holds %d", key, value)
	}
	return err
}

func main() {
	client := connect(os.Args[1], os.Args[2:])
	for number := 1; ; number++ {
		for err := store(client, number); err != nil; err = store(client, number) {
			fmt.Println("error:", err)
			time.Sleep(100 * time.Millisecond)
		}
		fmt.Println(number)
		time.Sleep(2 * time.Millisecond)
	}
}
