"""What each library adds to the cost of a tool loop. Run it with: python -m benchmarks.overhead"""
