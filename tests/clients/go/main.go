// Uses the five servers at the given ports as an application on go-redis does, and then for
// Redlock, shutting three of them down.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/go-redsync/redsync/v4"
	pools "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

var ctx = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expect(what string, got any, want string) {
	if fmt.Sprint(got) != want {
		log.Fatalf("%s: got %v, want %s", what, got, want)
	}
}

func application(client *redis.Client) {
	must(client.FlushDB(ctx).Result())
	expect("a miss", client.Get(ctx, "n").Err(), redis.Nil.Error())
	must(client.TxPipelined(ctx, func(transaction redis.Pipeliner) error {
		transaction.Set(ctx, "n", 41, time.Minute)
		transaction.HSet(ctx, "user", "name", "Ada")
		transaction.ZAdd(ctx, "scores", redis.Z{Score: 1.5, Member: "a"})
		return nil
	}))
	expect("a hash", must(client.HGetAll(ctx, "user").Result()), "map[name:Ada]")
	expect("scores", must(client.ZRangeWithScores(ctx, "scores", 0, -1).Result()), "[{1.5 a}]")
	script := redis.NewScript("return redis.call('INCR', KEYS[1])")
	expect("a script", must(script.Run(ctx, client, []string{"n"}).Int()), "42")
	expect("the command table", must(client.Command(ctx).Result())["get"].ReadOnly, "true")

	subscriber := client.Subscribe(ctx, "news")
	defer subscriber.Close()
	must(subscriber.Receive(ctx))
	must(client.Publish(ctx, "news", "hello").Result())
	expect("a message", must(subscriber.ReceiveMessage(ctx)).Payload, "hello")
}

func shutDown(client *redis.Client) {
	client.ShutdownNoSave(ctx)
	for client.Ping(ctx).Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

func redlock(clients []*redis.Client) {
	var servers []pools.Pool
	for _, client := range clients {
		servers = append(servers, goredis.NewPool(client))
	}
	mutex := func(tries int) *redsync.Mutex {
		return redsync.New(servers...).NewMutex("lock", redsync.WithExpiry(time.Minute),
			redsync.WithTries(tries), redsync.WithRetryDelay(5*time.Millisecond))
	}
	// Reading and writing apart loses counts unless the lock excludes.
	countUnderLock := func() {
		lock := mutex(10000)
		expect("locking", lock.Lock(), "<nil>")
		count := must(clients[0].IncrBy(ctx, "count", 0).Result())
		time.Sleep(time.Millisecond)
		must(clients[0].Set(ctx, "count", count+1, 0).Result())
		// With a bare majority alive this can report a failure, but it frees what it holds.
		_, _ = lock.Unlock()
	}
	var workers sync.WaitGroup
	for range 20 {
		workers.Go(countUnderLock)
	}
	workers.Wait()
	shutDown(clients[4])
	shutDown(clients[3])
	countUnderLock()
	expect("the count", must(clients[0].Get(ctx, "count").Int()), "21")
	shutDown(clients[2])
	expect("locking without a majority fails", mutex(2).Lock() != nil, "true")
}

func main() {
	var clients []*redis.Client
	for index, port := range os.Args[1:] {
		clients = append(clients, redis.NewClient(&redis.Options{
			Addr: "127.0.0.1:" + port, DB: 1, Protocol: 2 + index%2, MaxRetries: -1, DialerRetries: 1,
		}))
	}
	application(clients[0])
	application(clients[1])
	redlock(clients)
}
