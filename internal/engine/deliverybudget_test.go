package engine

import "testing"

func TestWhereEachProtectionFromTheDeliveryLimitBegins(t *testing.T) {
	const never = 100
	steps := []func(DeliveryBudget) bool{
		DeliveryBudget.NeedsCopy, DeliveryBudget.sendAlone, DeliveryBudget.parkOnFailure,
		DeliveryBudget.HalfUsed, DeliveryBudget.parkUntried, DeliveryBudget.Last,
	}
	for maxDeliveries, want := range map[int][6]int{
		0:  {never, never, never, never, never, never},
		1:  {0, 1, 1, 0, 3, 0},
		2:  {0, 1, 1, 1, 3, 1},
		4:  {1, 1, 1, 1, 3, 3},
		21: {1, 4, 8, 10, 15, 20}, // RabbitMQ's default limit of 20
	} {
		var got [6]int
		for i, begun := range steps {
			for got[i] < never && !begun(DeliveryBudget{Used: got[i], Max: maxDeliveries}) {
				got[i]++
			}
		}
		if got != want {
			t.Errorf("with %d deliveries the steps begin after %v, want %v", maxDeliveries, got, want)
		}
	}
}
