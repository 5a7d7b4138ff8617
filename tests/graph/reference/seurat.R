# Writes seurat.csv: simulated cells, the weight of each one's edges in Seurat's graph, and its
# cluster at resolution 1.2. Run in this folder, with Seurat 4.3.

library(Seurat)
set.seed(1)

n <- 1200
d <- 6
centres <- matrix(rnorm(9 * d, sd = 1.8), ncol = d)
state <- sample(9, n, replace = TRUE, prob = 2:10)
points <- round(centres[state, ] + rnorm(n * d), 2)
dimnames(points) <- list(paste0("cell", 1:n), paste0("PC", 1:d))

graph <- FindNeighbors(points, k.param = 30, nn.method = "rann")$snn
cluster <- FindClusters(graph, resolution = 1.2, n.start = 20, n.iter = 20)[[1]]
volume <- round(Matrix::rowSums(graph) - 1, 3)
write.csv(data.frame(points, volume, cluster), "seurat.csv", row.names = FALSE, quote = FALSE)
